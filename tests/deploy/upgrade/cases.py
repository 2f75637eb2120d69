"""The runs that the released version leaves behind, and what must become of each.

Shipping is down until the upgrade. The depot is up only after the released orchestrator has stopped.
"""

from typing import NamedTuple


class Case(NamedTuple):
    saga: str
    input: dict | None
    """None if another run, or an event, starts it."""
    before: str | None
    """Its state at the upgrade. None if no orchestrator has recorded it by then."""
    after: str
    effects: str
    """All that it does, under both versions together."""


def order(*extras, account="", lines=(), **troubles):
    return {"extras": extras, "account": account, "lines": lines, "troubles": troubles}


PAID = "reserve charge receipt"
SOLD = f"{PAID} thanks"
UNDONE = "reserve release"
AT_CHARGE, AT_PACK, AT_SEND = "running: payments.charge", "running: depot.pack", "running: shipping.send"

FIRST = {
    "completed": Case("order", order(), "completed", "completed", SOLD),
    "compensated": Case("order", order(charge="decline"), "compensated", "compensated", UNDONE),
    "abandoned": Case("strict", order(charge="fail"), "abandoned", "abandoned", "reserve"),
    "failed": Case("strict", order(charge="fail"), "stopped: failed", "completed", SOLD),
    "unknown": Case("strict", order(charge="raise"), "stopped: unknown", "completed", SOLD),
    "resolved": Case("strict", order(charge="raise"), "stopped: unknown", "completed", "reserve thanks"),
    "cancel-pending": Case("strict", order(charge="raise"), "stopped: unknown", "compensated", UNDONE),
    "deadline": Case("strict", order("send"), "stopped: deadline", "completed", f"{SOLD} send"),
    "rollback-stopped": Case(
        "order", order(charge="decline", release="fail"), "stopped: compensation_failed", "compensated", UNDONE
    ),
    "rolling-back": Case("order", order(charge="decline", release="busy"), "compensating", "compensated", UNDONE),
    "signal": Case("order", order("approval"), "running: approval", "completed", SOLD),
    "signal-queued": Case("order", order("approval"), "running: approval", "completed", SOLD),
    "to-cancel": Case("order", order("approval"), "running: approval", "compensated", UNDONE),
    "lock-holder": Case("locked", order(account="ann"), "running: approval", "completed", SOLD),
    "backing-off": Case("order", order(charge="busy"), AT_CHARGE, "completed", SOLD),
    "claimed": Case("order", order("pack", pack="hang"), AT_PACK, "completed", f"{SOLD} pack notice"),
    "reply-queued": Case("order", order("pack"), AT_PACK, "completed", f"{SOLD} pack notice"),
    "referring": Case("order", order("refer"), "running: depot.refer", "completed", f"{SOLD} refer"),
    "command-queued": Case("order", order("send"), AT_SEND, "completed", f"{SOLD} send"),
    "event-parked": Case("order", order(receipt="busy"), "completed", "completed", SOLD),
    "event-dead": Case("order", order(receipt="fail"), "completed", "completed", SOLD),
    "parent-done": Case("basket", order(lines=[order(), order()]), "completed", "completed", "charge receipt thanks"),
    "parent": Case(
        "basket", order(lines=[order(), order(reserve="busy")], charge="decline"), "running: part", "compensated", ""
    ),
    "chain-done": Case("chain", order(), "completed", "completed", SOLD),
    "chain-undone": Case("chain", order(charge="decline"), "compensated", "compensated", UNDONE),
    "chain-queued": Case("chain", order("send"), AT_SEND, "completed", f"{SOLD} send"),
    "chain-parked": Case("chain", order(charge="busy"), AT_CHARGE, "completed", SOLD),
}

# This one is started by name and with no token, so the input that is stored differs from the one that was sent.
BY_NAME = {"by-name": Case("order", {}, "completed", "completed", SOLD)}

# One must find the lock taken, and the other must still be asleep when the orchestrator stops.
LAST = {
    "lock-waiter": Case("locked", order(account="ann"), "pending", "completed", SOLD),
    "sleep": Case("order", order("sleep"), "running: pause", "completed", SOLD),
}

# The chain runs to its end with no orchestrator, which takes separate processes. Its hops stay queued.
UNFOLLOWED = {"hops-queued": Case("chain", order(), None, "completed", SOLD)}

UNHEARD = {
    "start-queued": Case("order", order(), None, "completed", SOLD),
    "chain-start-queued": Case("chain", order(), None, "completed", SOLD),
}

# Children are named here by their parent and step, without the last part of their id, which cannot be foreseen.
CAUSED = {
    "parent-done/part[0]": Case("part", None, "completed", "completed", "reserve thanks"),
    "parent-done/part[1]": Case("part", None, "completed", "completed", "reserve thanks"),
    "parent/part[0]": Case("part", None, "completed", "compensated", f"{UNDONE} thanks"),
    "parent/part[1]": Case("part", None, "running: stock.reserve", "compensated", f"{UNDONE} thanks"),
    "from-referring": Case("order", None, None, "completed", SOLD),
    "after-reply-queued": Case("restock", None, None, "completed", "reserve thanks"),
    "after-claimed": Case("restock", None, None, "completed", "reserve thanks"),
}


def all_cases(site):
    """By run id, with the real ids of those children that exist so far."""
    ids = {id.rpartition("/")[0]: id for id in site.states()}
    cases = FIRST | BY_NAME | LAST | ({} if site.file else UNFOLLOWED) | UNHEARD | CAUSED
    return {ids.get(id, id) if "/" in id else id: case for id, case in cases.items()}
