"""Runs that share a step's queue. Their participant sends only ordinary replies, unless a test says otherwise."""

from collections import Counter, deque

import pytest

from sagaflow.core.protocol.messages import Command
from sagaflow.ops.waiting import waiting
from tests.core.driver import DEADLINE, Driver, three_steps


class Line:
    """The runs, and the queue of their first step."""

    def __init__(self, count, **options):
        self.runs, self.queue, self.backlogs, self.now, self._options = [], deque(), {}, 1000.0, options
        for _ in range(count):
            self.join()
            self.wait(0.01)

    def join(self):
        self.runs.append(run := Driver(three_steps(**self._options), start=False))
        run.backlogs, run.now = self.backlogs, self.now
        self._enqueue(run, run.start())
        return run

    def _enqueue(self, run, messages):
        self.queue += [(run, m) for m in messages if isinstance(m, Command) and m.step == "shop.reserve"]

    def wait(self, seconds):
        end = self.now + seconds
        while (run := min(self.runs, key=wake_at, default=None)) and wake_at(run) <= end:
            self._enqueue(run, run.wait(max(wake_at(run) - run.now, 0)))
        self.now = end
        for run in self.runs:
            run.now = end

    def work(self, seconds, hangs=None):
        """Take the next command. A copy is answered at once, and a run that is answered is left there."""
        run, command = self.queue.popleft()
        if run is not hangs and run.steps[0] == "sent":
            self.wait(seconds)
            run.reply("done", command)
            self.runs.remove(run)
        return run

    @property
    def states(self):
        return Counter(run.state for run in self.runs)


def wake_at(run):
    return run.run.head.wake_at or float("inf")


def test_backlog_many_deadlines_long_stops_no_run_and_gets_few_copies():
    line = Line(20)
    runs = line.runs.copy()
    while line.queue:
        line.work(0.9 * DEADLINE)
    assert {(run.steps[0], run.report.stops) for run in runs} == {("done", 0)}
    assert sum(command.step == "shop.reserve" for run in runs for command in run.commands) < 30


@pytest.mark.parametrize(("seconds", "most_sent"), [(4, 20), (DEADLINE / 2, 120)])
def test_commands_that_were_queued_out_of_order_stop_no_run(seconds, most_sent):
    line = Line(20)
    runs = line.runs.copy()
    line.queue.reverse()
    while line.queue:
        line.work(seconds)
    assert {(run.steps[0], run.report.stops) for run in runs} == {("done", 0)}
    assert sum(command.step == "shop.reserve" for run in runs for command in run.commands) <= most_sent


def test_runs_stop_one_deadline_after_their_participant_was_last_heard():
    line = Line(10)
    for _ in range(5):
        line.work(DEADLINE / 2)
    line.wait(DEADLINE - 0.1)
    assert line.states == {"running": 5}
    line.wait(0.2)
    assert line.states == {"stopped: deadline": 5}


def test_replies_that_a_stuck_participant_repeats_keep_no_run_going():
    line = Line(3)
    answered = line.work(1)
    for _ in range(5):
        line.wait(DEADLINE / 4)
        answered.now = line.now
        answered.reply("done", answered.commands[0])
    assert line.states == {"stopped: deadline": 2}


@pytest.mark.parametrize("outcome", ["alive", "retrying"])
def test_progress_of_a_slow_command_keeps_those_behind_it_waiting(outcome):
    line = Line(3)
    for attempts in range(1, 10):
        line.wait(DEADLINE / 2)
        line.runs[0].reply(outcome, attempts=attempts)
    assert line.states == {"running": 3}
    assert "waits in its queue" in waiting(line.runs[1].run, line.now).text


def test_next_attempt_may_wait_its_turn_too():
    line = Line(10)
    retried, command = line.queue.popleft()
    retried.reply("retrying", command, attempts=1, wait=1)
    for _ in range(8):
        line.work(DEADLINE / 2)
    assert retried.state == "running"


def test_handler_that_says_it_has_begun_stops_on_time_while_an_earlier_one_heartbeats():
    line = Line(2)
    slow, hung = line.runs
    line.wait(DEADLINE / 4)
    hung.reply("alive", running_for=DEADLINE / 4)
    for _ in range(3):
        assert hung.state == "running"
        slow.reply("alive")
        line.wait(DEADLINE / 4 + 0.01)
    assert (slow.state, hung.state) == ("running", "stopped: deadline")


def test_handler_that_hangs_without_a_word_stops_its_run_while_later_commands_are_answered():
    line = Line(1)
    (hung,) = line.runs
    while hung.state == "running" and line.now < 1000 + 2 * DEADLINE:
        line.join()
        while line.queue:
            line.work(1, hangs=hung)
    assert (hung.state, hung.trail) == ("stopped: deadline", ["do reserve"])
    assert line.now <= 1000 + DEADLINE + 15


def test_lost_command_is_sent_again_and_its_copy_may_wait_behind_the_backlog():
    line = Line(10)
    lost, _ = line.queue[3]
    del line.queue[3]
    while line.queue:
        line.work(DEADLINE / 2)
    assert (lost.steps[0], lost.report.stops) == ("done", 0)


@pytest.mark.parametrize("on_deadline", ["stop", "settle"])
def test_only_the_last_command_is_repeated_while_the_participant_is_down(on_deadline):
    line = Line(30, on_deadline=on_deadline)
    line.wait(10 * DEADLINE)
    assert line.states == {"stopped: deadline": 30}
    assert len({id(run) for run, _ in line.queue if len(run.commands) > 1 + (on_deadline == "settle")}) == 1


@pytest.mark.parametrize("last_is_abandoned", [False, True])
def test_every_command_of_a_purged_queue_is_sent_again(last_is_abandoned):
    line = Line(10)
    line.queue.clear()
    if last_is_abandoned:
        line.runs.pop().act("abandon")
    runs = line.runs.copy()
    for _ in range(int(DEADLINE)):
        line.wait(1)
        while line.queue:
            line.work(0)
    assert {run.steps[0] for run in runs} == {"done"}


def test_saga_timeout_still_bounds_a_run_that_waits_its_turn():
    line = Line(10, timeout=2 * DEADLINE)
    last = line.runs[-1]
    for _ in range(5):
        line.work(DEADLINE / 2)
    assert (last.trail[-1], last.report.failure.code) == ("settle reserve", "timeout")
