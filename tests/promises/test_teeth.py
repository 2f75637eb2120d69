"""The state machines find faults that are put back into the runtime."""

import re

import pytest
from msgspec.structs import replace

from sagaflow.core import inbox
from sagaflow.core.engine import orphans
from sagaflow.core.inbox import commands
from sagaflow.core.protocol.messages import key_of
from sagaflow.orchestrator import processor
from sagaflow.worker.dispatcher import Dispatcher
from tests.promises.machines import Events, Locks, NoOrchestrator, Steps, run_machine


def assert_finds(machine, symptom):
    """One fault has several symptoms, so the machine passes over all but this one."""

    class Looking(machine):
        def judge(self, problems):
            super().judge([problem for problem in problems if re.search(symptom, problem)])

    with pytest.raises(AssertionError, match=f"^A promise is broken.*{symptom}"):
        run_machine(Looking, 1000, sample=1)


@pytest.fixture
def worker_that_trusts_the_broker(monkeypatch):
    """It acks at once a duplicate of a command that is under way, and sets no timer for a delivered command.

    Both assume that the broker still has the original, which is untrue once the channel has dropped.
    """
    dispatch = Dispatcher.dispatch

    async def acking(self, command, **options):
        is_under_way = key_of(command) in self._executions and self.originals_of(command)
        return True if is_under_way else await dispatch(self, command, **options)

    monkeypatch.setattr(Dispatcher, "dispatch", acking)
    monkeypatch.setattr(inbox, "needs_timer", lambda record, command: False)


@pytest.mark.usefixtures("worker_that_trusts_the_broker")
@pytest.mark.parametrize(
    ("machine", "symptom"),
    [
        (Events, "was never handled by books"),
        (Events, r"books.on-Sold took effect, but an event that it emitted was never published"),
        (NoOrchestrator, "with no orchestrator, because a hop was never made or never published"),
    ],
    ids=["event never handled", "event never published", "hop lost"],
)
def test_worker_that_acks_a_duplicate_and_then_dies_is_found(machine, symptom):
    assert_finds(machine, symptom)


def test_event_about_a_run_that_is_not_in_the_outbox_is_found(monkeypatch):
    # The processor has imported `outgoing.needs_outbox` by name, so that is where it must be replaced.
    monkeypatch.setattr(processor, "needs_outbox", lambda message, head: False)
    assert_finds(Steps, "subscribers never heard so")


def test_key_that_changes_after_a_failure_in_doubt_is_found(monkeypatch):
    reopen = commands._open

    def forgetting(old, command, now):
        return reopen(replace(old, doubt=old.doubt and old.outcome != "failed"), command, now)

    monkeypatch.setattr(commands, "_open", forgetting)
    assert_finds(Events, "took effect (twice|2 times)")


def test_abandon_that_frees_a_lock_above_a_running_child_is_found(monkeypatch):
    monkeypatch.setattr(orphans, "unrested", lambda transition: [])
    assert_finds(Locks, "was still running")
