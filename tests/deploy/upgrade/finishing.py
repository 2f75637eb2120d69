"""After the upgrade: the working tree takes every run to its end."""

from collections import Counter

from tests.deploy.upgrade.cases import BY_NAME, FIRST, all_cases, order
from tests.deploy.upgrade.deployment import PATIENCE, request
from tests.deploy.upgrade.leaving import starts
from tests.deploy.upgrade.versions import WORKING_TREE

REPEATED = {id: (FIRST | BY_NAME)[id] for id in ("completed", "compensated", "by-name", "chain-done", "chain-undone")}
CONFLICTING = [request("order", "signal", order("send"), ["wait"]), request("chain", "chain-queued", order(), ["wait"])]


def expected_effects(site):
    return Counter((id, what) for id, case in all_cases(site).items() for what in case.effects.split())


def finish_runs(site, before):
    """Return the answers to starts that repeat those of the released version, or that conflict with them."""
    (site.folder / "mended").touch()
    processes = site.serve(WORKING_TREE, "everything", "orchestrator", "worker")
    site.reach({"signal-queued": "completed", "command-queued": "completed"})
    assert site.states()["lock-waiter"] == "pending", "The lock that the released version granted no longer holds."

    def act(verb, id, *more):
        """An operator may have copied the stop's number from the released `show`."""
        stop = ("--stop", str(before["show"][id]["stops"])) if verb in ("retry", "resolve") else ()
        return verb, id, *more, *stop, "--timeout", str(PATIENCE)

    site.commands(
        WORKING_TREE,
        *(act("retry", id) for id in ("failed", "unknown", "resolved", "rollback-stopped")),
        *(act("signal", id, "approval", "--value", "true") for id in ("signal", "lock-holder", "lock-waiter")),
        act("resolve", "cancel-pending", "--as", "not-done"),
        act("cancel", "to-cancel"),
        ("dead-letters", "replay", *(letter["id"] for letter in before["dead-letters"]), "--yes"),
    )
    answers = site.call(WORKING_TREE, *starts(REPEATED, ["wait"]), *CONFLICTING)

    # This step has one second to answer, so it is retried only once its late answer is on record.
    def late_step():
        (run,) = site.commands(WORKING_TREE, ("show", "deadline"))
        return [step for step in run["steps"] if step["status"] != "done"]

    site.wait_until_none(late_step)
    site.commands(WORKING_TREE, act("retry", "deadline"))
    site.reach({id: case.after for id, case in all_cases(site).items()})
    site.wait_until_none(lambda: expected_effects(site) - site.effects())
    # A repeated effect could only come from a message that is still on its way, so the queues must empty first.
    names = [name.partition(".")[2] for (name,) in site.sql("SELECT name FROM sagaflow.queues")]
    site.wait_until_none(lambda: [name for name in names if name != "dead" and site.depth(name)])
    assert {process.stop() for process in processes} == {0}
    return answers
