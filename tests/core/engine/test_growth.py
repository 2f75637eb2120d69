"""The limits on a fan-out, and that what a run stores grows in step with its size."""

from collections import deque
from functools import reduce

import pytest

from sagaflow import Step
from sagaflow.core.engine import rules
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.limits import MAX_ITEMS, MAX_MESSAGE, MAX_PAYLOAD
from sagaflow.core.protocol.messages import Answer, Command, Start
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.structs import to_json
from tests.core.driver import Driver, Receipt, blank, lines, reply_to, reserve, ship


def play(saga):
    """Do every step until "ship" fails. Returns the run, its journal's bytes, and its largest head or command."""
    run, journal, largest = None, 0, 0
    events = deque([Start(saga="order", id="o1", input={})])
    while events:
        moved = rules.apply({"order": {1: saga}}, run, [events.popleft()], 1000.0, "uid1")
        run, commands = moved.run, [message for message in moved.messages if isinstance(message, Command)]
        journal += len(to_json(moved.entry))
        largest = max(largest, len(to_json(run.head)), *(len(wire.encode(command)) for command in commands))
        events += [reply_to(command, "failed" if command.step == ship.name else "done") for command in commands]
    return run, journal, largest


def items(count):
    return blank().each(reserve, lines(count))


def steps(count):
    return reduce(lambda saga, n: saga.step(reserve.named(f"s{n}")), range(count), blank())


@pytest.mark.parametrize(("make", "few"), [(items, 100), (steps, 10)])
def test_ten_times_the_work_and_its_rollback_store_ten_times_the_bytes(make, few):
    (_, small, small_head), (run, large, large_head) = (play(make(count).step(ship)) for count in (few, 10 * few))
    assert (run.head.status, len(run.calls)) == ("compensated", 20 * few + 1)
    assert large < 10.5 * small
    assert large_head < 1.05 * small_head


def test_largest_fan_out_completes_and_its_report_fits_in_a_message():
    run, _, _ = play(items(MAX_ITEMS))
    answer = Answer(client="c", request="q", run=report(run))
    assert (run.head.status, len(run.calls), wire.decode(wire.encode(answer))) == ("completed", 10_000, [answer])


@pytest.mark.parametrize(
    "saga",
    [
        items(MAX_ITEMS + 1),
        blank().each(
            Step("shop.file", Receipt),
            lambda run: [Receipt(ref="x" * (MAX_PAYLOAD // 2))] * (2 * MAX_MESSAGE // MAX_PAYLOAD),
        ),
    ],
    ids=["items", "bytes"],
)
def test_fan_out_over_the_limit_stops_the_run_before_anything_is_sent(saga):
    run = Driver(saga)
    assert (run.state, run.trail) == ("stopped: definition_error", [])
    assert "Give chunks to a child saga" in run.report.failure.message
