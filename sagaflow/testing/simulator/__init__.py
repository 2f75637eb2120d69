"""A whole deployment in one event loop, for `Harness`, `explore` and the project's own state machines.

The pipeline, its relay, the dispatcher and the store are the code that ships. Only the broker, the clock, the ids and
the death of a process are simulated. Nothing happens by itself: the caller decides which message is delivered next,
when time passes, and what goes wrong.

- `cluster`: the entry point, which holds the clock, the database and the processes.
- `broker`, `link`: the messages that are queued or unacked, and one process's way of publishing them.
- `process`, `roles`, `stores`: orchestrators and workers, and the points at which they can pause or die.
- `calls`, `history`, `roster`: what has really happened, for tests and for the checks in `promises`.
- `rest`: whether anything more will happen if time passes.
"""
