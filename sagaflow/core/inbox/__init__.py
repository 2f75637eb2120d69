"""A participant's rules for one run, step and direction. They make repeated and late commands harmless.

`decide` says what to do with a command, and `finish` what to record when its handler has ended. Every function is
pure. The caller writes the new record by compare-and-set on its revision, and only then sends the reply or starts
the work. If the write loses, the caller reads the record again and asks again.

- A reply with an outcome is only ever a copy of a committed record. The one exception is `forgotten`.
- A claim for an effect outside the database is written as in doubt, so a crash leaves it in doubt.
- Doubt ends only with `done`, or with a `Failed` that covers every attempt under the idempotency key. Until then
  the key stays the same, even if a `keep` step's round is closed as failed.
- A record that has work to do, or messages to publish, has a timer: `wake_at`. See `needs_timer` for the exception.
"""

from sagaflow.core.inbox.commands import decide
from sagaflow.core.inbox.endings import finish
from sagaflow.core.inbox.leases import renew
from sagaflow.core.inbox.record import Claim, Decision, Ending, Purpose, Record, Verdict, supersedes
from sagaflow.core.inbox.replies import clear_timer, needs_timer, publish_later, replay, reply_from

__all__ = [
    "Claim",
    "Decision",
    "Ending",
    "Purpose",
    "Record",
    "Verdict",
    "clear_timer",
    "decide",
    "finish",
    "needs_timer",
    "publish_later",
    "renew",
    "replay",
    "reply_from",
    "supersedes",
]
