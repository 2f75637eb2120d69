"""Before the upgrade: released processes bring each run to its state, and then all of them stop."""

import json

from tests.deploy.upgrade.cases import BY_NAME, FIRST, LAST, UNFOLLOWED, UNHEARD, all_cases, order
from tests.deploy.upgrade.deployment import PATIENCE, request

FILLED_BY_THE_DEPOT = ["replies.order", "events.mail.Packed", "triggers.restock:Packed"]
QUEUED = ["requests.order", "starts.chain", "do.shipping.send", *FILLED_BY_THE_DEPOT]


def starts(cases, *then):
    return [request(case.saga, id, case.input, *then, by_name=id in BY_NAME) for id, case in cases.items()]


def states_before(cases):
    return {id: case.before for id, case in cases.items() if case.before}


def records(site, contract):
    """The inbox records whose contract fits an SQL pattern, each with the id of its run."""
    ids = dict(site.sql("SELECT uid, id FROM sagaflow.runs"))
    rows = site.sql(f"SELECT key, record FROM sagaflow.inbox WHERE contract LIKE '{contract}'")
    return [(ids.get(key.partition("/")[0]), json.loads(record)) for key, record in rows]


def backing_off(site):
    """The runs that have a command or an event parked in the inbox until its next attempt."""
    return {
        record["parked"]["id"]
        for _, record in records(site, "%")
        if "parked" in record and record["attempts"] and not {"outcome", "lease_until"} & set(record)
    }


def leave_runs(site, released):
    run_with_an_orchestrator(site, released)
    run_without_one(site, released)
    check_what_is_left(site)


def run_with_an_orchestrator(site, released):
    orchestrator, *workers = site.serve(released, "front", "orchestrator", "worker")
    site.call(released, *starts(FIRST | BY_NAME))
    site.reach(states_before(FIRST | BY_NAME) | {"abandoned": "stopped: failed"})
    patiently = ("--timeout", str(PATIENCE))
    site.commands(
        released,
        ("abandon", "abandoned", "--why", "the customer has gone", "--by", "ann", *patiently),
        ("resolve", "resolved", "--as", "done", "--result", '"by hand"', "--by", "bob", *patiently),
        ("cancel", "cancel-pending", "--wait", "0.1", *patiently),
    )
    parked = {"backing-off", "rolling-back", "chain-parked", "event-parked"}
    site.wait_until_none(lambda: parked - backing_off(site))
    site.wait_until_none(lambda: not site.depth("dead"))
    children = {id: case for id, case in all_cases(site).items() if case.saga == "part"}
    site.reach(states_before(FIRST | children))
    site.call(released, *starts(LAST))
    site.reach(states_before(LAST))
    assert orchestrator.stop() == 0
    for worker in workers:
        assert site.call(released, *starts(UNFOLLOWED, ["wait"]))["hops-queued"]["status"] == "completed"
        assert worker.stop() == 0
    assert parked <= backing_off(site)


def run_without_one(site, released):
    """The depot answers two commands, which nobody hears, and is killed in the middle of a third."""
    (worker,) = site.serve(released, "depot_only", "worker")

    def unanswered():
        found = records(site, "depot.%")
        return {"reply-queued", "referring"} - {id for id, record in found if record.get("outcome") == "done"}

    site.wait_until_none(unanswered)
    site.wait_until_none(lambda: not site.calls("claimed", "pack"))
    site.wait_until_none(lambda: [queue for queue in FILLED_BY_THE_DEPOT if not site.depth(queue)])
    worker.kill()
    # Nobody answers these. The last start is of an id that is taken, so the new version must refuse it.
    answers = site.call(
        released,
        *starts(UNHEARD),
        request("order", "signal-queued", None, ["signal", "approval", True], timeout=3),
        request("order", "completed", order("send")),
    )
    assert answers["signal-queued"] == {"error": "WaitTimeout"}


def check_what_is_left(site):
    assert site.states() == states_before(all_cases(site))
    claim = dict(records(site, "depot.pack"))["claimed"]
    assert claim["doubt"] and claim["lease_until"] and "outcome" not in claim
    assert dict(site.sql("SELECT run_id, state FROM sagaflow.locks")) == {
        "lock-holder": "held",
        "lock-waiter": "waiting",
    }
    assert [json.loads(body)["id"] for (body,) in site.sql("SELECT body FROM sagaflow.outbox")] == ["from-referring"]
    queues = QUEUED if site.file else [*QUEUED, "hops.chain"]
    site.wait_until_none(lambda: [queue for queue in queues if not site.depth(queue)])
    assert {call["version"] for call in site.calls()} == {"released"}
