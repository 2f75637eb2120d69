"""The state machines find faults that are put back into the runtime."""

import re

import pytest

from sagaflow.core import inbox
from sagaflow.core.protocol.messages import key_of
from sagaflow.orchestrator import processor
from sagaflow.worker.dispatcher import Dispatcher
from tests.promises.machines import Events, NoOrchestrator, Steps, run_machine


def assert_finds(machine, symptom):
    """One fault has several symptoms, so the machine passes over all but this one."""

    class Looking(machine):
        def judge(self, problems):
            super().judge([problem for problem in problems if re.search(symptom, problem)])

    with pytest.raises(AssertionError, match=f"^A promise is broken.*{symptom}"):
        run_machine(Looking, 300, sample=1)


@pytest.fixture
def duplicates_are_acked_at_once(monkeypatch):
    """The redelivered copy may be the broker's only one, and its original is only in the worker's memory."""
    dispatch = Dispatcher.dispatch

    async def acking(self, command, **options):
        is_under_way = key_of(command) in self._executions and self.originals_of(command)
        return True if is_under_way else await dispatch(self, command, **options)

    monkeypatch.setattr(Dispatcher, "dispatch", acking)


@pytest.fixture
def delivered_commands_get_no_timer(monkeypatch):
    monkeypatch.setattr(inbox, "needs_timer", lambda record, command: False)


@pytest.mark.usefixtures("duplicates_are_acked_at_once", "delivered_commands_get_no_timer")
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


@pytest.mark.usefixtures("duplicates_are_acked_at_once")
def test_timer_alone_does_not_save_an_event_whose_duplicate_was_acked():
    assert_finds(Events, "was never handled by books")


@pytest.mark.usefixtures("delivered_commands_get_no_timer")
def test_waiting_for_the_original_alone_does_not_save_an_emitted_event():
    assert_finds(Events, "an event that it emitted was never published")


def test_event_about_a_run_that_is_not_in_the_outbox_is_found(monkeypatch):
    # The processor has imported `outgoing.needs_outbox` by name, so that is where it must be replaced.
    monkeypatch.setattr(processor, "needs_outbox", lambda message, head: False)
    assert_finds(Steps, "subscribers never heard so")
