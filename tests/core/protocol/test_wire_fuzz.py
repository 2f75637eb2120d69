"""Whatever a body holds, it is refused with a reason, or is safe for everything that reads envelopes."""

import json
import re
import time
from functools import partial
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sagaflow import App, Saga, Step
from sagaflow.core import inbox
from sagaflow.core.choreography import hops, starts
from sagaflow.core.choreography.following import Following
from sagaflow.core.engine import rules
from sagaflow.core.inbox import Ending, Record, Verdict
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.core.protocol.messages import (
    Action,
    ChildCommand,
    ChildReport,
    Command,
    Envelope,
    Event,
    Pace,
    Reply,
    Start,
    Verb,
)
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import Parent
from sagaflow.core.protocol.status import Direction, Failure, Status
from sagaflow.testing import Harness
from sagaflow.transport.topology import Topology
from tests import site
from tests.core.driver import RESULT, Driver, Order, blank, packs_of, reserve, stored, three_steps
from tests.core.protocol.test_wire import ENVELOPES, START
from tests.site import A, B, C, Shop

NOW = 1000.0
TOPOLOGY = Topology("n" * 48)
SAGAS = {"order": {1: three_steps()}}
CHAINS = {"order": {1: three_steps(mode="choreographed")}}
WITH_CHILD = Driver(blank().step(Saga("child", Order).step(reserve)))
ENDINGS = [Ending(Verdict.DONE, RESULT), Ending(Verdict.FAILED, code="no", message="no"), Ending(Verdict.RAISED)]


def perform(command, ending):
    """What a worker sends for a command that it has no record of."""
    lacking = partial(hops.missing_version, CHAINS)
    first = inbox.decide(Record(), command, NOW, token="t", transactional=True, can_reconcile=False, why_defer=lacking)
    before, decision = Record(), first
    if first.claim:
        before, decision = first.record, inbox.finish(first.record, first.claim, ending, NOW)
    reply = (decision := hops.add_hop(CHAINS, before, decision, NOW)[0]).reply
    messages = [reply, *decision.onward] if reply else []
    return hops.with_hop(reply.hop, messages, command.watcher, "w") if reply and reply.hop else messages


def chained():
    """The messages of a chain that does one step, fails the next and rolls back."""
    start = Start(saga="order", id="o1", input={}, client="c", choreographed=True)
    sent = starts.answer_start(CHAINS, starts.record_start(CHAINS, start, NOW, "uid1")[0], start, "w", repeat=False)
    for ending in (ENDINGS[0], ENDINGS[1], Ending(Verdict.DONE)):
        sent += perform([message for message in sent if isinstance(message, Command)][-1], ending)
    return [message for message in sent if getattr(message, "hop", None)]


HOPS = chained()
EVENT = Event(name="Paid", id="e1", at=NOW, correlation_id="o1", context={"tenant": "t"}, data={"n": 1})
ABOUT = {"saga": "order", "id": "o1"}
VALID = [
    *ENVELOPES,
    *HOPS,
    EVENT,
    replace(ENVELOPES[0], event=EVENT, settle=True),
    Start(**ABOUT, input={"n": 2}, version=1, client="c"),
    *(Action(**ABOUT, verb=verb, by="ann", stop=0, step="shop.reserve", client="c") for verb in Verb),
    Pace(client="c", contract="shop.charge", direction=Direction.DO, quick=True),
    ChildCommand(
        **ABOUT, parent=Parent("p", "1", "u", "s"), version=1, direction=Direction.DO, round=1, correlation_id="1"
    ),
    ChildReport(
        **ABOUT, uid="uid1", step="child", child="o2", revision=2, status=Status.STOPPED, failure=Failure("s", "c", "m")
    ),
]
BODIES = [wire.encode(envelope) for envelope in VALID]
RUNS = [
    (SAGAS, None),
    (SAGAS, Driver().run),
    (WITH_CHILD.definitions, WITH_CHILD.run),
    (CHAINS, None),
    (CHAINS, rules.apply(CHAINS, None, HOPS[:1], NOW, "").run),
]
GONE = object()
ODD = [GONE, None, True, -1, 0, 7, 2**70, 1e300, float("nan"), "", "\0", "x" * 300, "shop.ship", "undo", [], {}, ["x"]]


def assert_can_be_sent(envelopes):
    for envelope in envelopes:
        route = TOPOLOGY.route(envelope)
        assert all(len(name.encode()) <= 255 and name.isprintable() for name in route[:3])
        assert wire.decode(wire.encode(envelope)) == [envelope]


def assert_safe(body):
    results = wire.decode(body)
    assert results
    for result in results:
        if isinstance(result, wire.Unreadable):
            assert 0 < len(result.reason.encode()) < 2000
            continue
        assert_can_be_sent([result])
        if isinstance(result, Command):
            for ending in ENDINGS:
                assert_can_be_sent(perform(result, ending))
        for definitions, run in RUNS if isinstance(result, rules.Message) else ():
            moved = rules.apply(definitions, run, [result], NOW, "uid1", Following())
            assert_can_be_sent(moved.messages)
            if moved.changed:
                assert stored(moved.run.head) == moved.run.head and report(moved.run)
                assert_can_be_sent(
                    rules.apply(definitions, moved.run, [rules.Wake()], NOW * 2, "", Following()).messages
                )


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


def changed(body, path, value):
    data = inner = json.loads(body)
    for key in path[:-1]:
        inner = inner[key]
    if value is GONE:
        del inner[path[-1]]
    else:
        inner[path[-1]] = value
    return json.dumps(data).encode()


@st.composite
def mutants(draw):
    body = draw(st.sampled_from(BODIES))
    for _ in range(draw(st.integers(1, 2))):
        path = draw(st.sampled_from(list(places(json.loads(body)))))
        body = changed(body, path, draw(st.sampled_from(ODD) | st.integers() | st.floats() | st.text()))
    return body


@st.composite
def damaged(draw):
    body = draw(st.sampled_from([*BODIES, *packs_of(BODIES[:4])]))
    at = draw(st.integers(0, len(body)))
    return body[:at] + draw(st.binary(max_size=3)) + body[at + draw(st.integers(0, 3)) :]


def test_the_samples_have_every_type_and_arrive_equal():
    assert set(map(type, VALID)) == set(get_args(Envelope))
    assert {type(message) for message in HOPS} == {Command, Reply}
    assert_can_be_sent(VALID)


@pytest.mark.parametrize("failure", ["compensate", "stop", "continue"])
async def test_hops_of_chains_that_skip_arm_or_pass_over_steps_are_not_refused(failure):
    shop, first = Shop(), Step("shop.first", site.Order)
    shop.participant.compensation(first)(lambda cmd, result, ctx: None)
    shop.on["b"] = site.always()
    order = site.blank(mode="choreographed").on_rollback(first).step(A, when=lambda run: False)
    order = order.step(B, on_failure=failure).step(C, when=lambda run: False)
    async with Harness(App(sagas=[order], participants=[shop.participant])) as harness:
        run = await (await harness.start(order, site.Order())).wait()
        assert not harness.dead_letters
    assert run.status == {"compensate": "compensated", "stop": "stopped", "continue": "completed"}[failure]


@settings(max_examples=300)
@given(st.binary() | damaged() | mutants())
def test_any_body_is_refused_or_is_safe_to_route_and_apply(body):
    assert_safe(body)


@pytest.mark.parametrize("kind", [Command, Reply])
def test_hop_with_any_one_odd_value_is_refused_or_is_safe_to_apply(kind):
    body = wire.encode([message for message in HOPS if isinstance(message, kind)][1])
    for path in places(json.loads(body)):
        for value in ODD:
            assert_safe(changed(body, path, value))


@given(st.lists(mutants() | st.sampled_from(BODIES), min_size=1, max_size=3), st.sampled_from([0, wire.PACK_BYTES]))
def test_envelope_reads_the_same_alone_and_in_a_pack_of_any_size(bodies, padding):
    def read(results):
        """A bad pack's parts are written again, so the position of a fault may differ."""
        return [re.sub(r"byte \d+", "", one.reason) if isinstance(one, wire.Unreadable) else one for one in results]

    alone = [result for body in bodies for result in wire.decode(body)]
    assert read(wire.decode(b"[" + b",".join(bodies) + b" " * padding + b"]")) == read(alone)


def test_largest_malformed_body_costs_little_more_than_parsing_it():
    body = b"[" + START + b'"input":[' + b"[]," * (MAX_MESSAGE // 3 - 100) + b"NaN]}]"
    began = time.process_time()
    [result] = wire.decode(body)
    assert time.process_time() - began < 4
    assert result.body == body[1:-1] and "JSON is malformed" in result.reason
