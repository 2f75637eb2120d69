"""Envelopes, packs, and bodies that are neither."""

import json
import time

import pytest
from msgspec.structs import replace

from sagaflow import NotFound, Retry, Run
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.limits import MAX_MESSAGE, MAX_PAYLOAD
from sagaflow.core.protocol.messages import Action, Answer, Marker, Query, Start, Verb
from sagaflow.core.protocol.wire import PACK_BYTES, PACK_SIZE, Unreadable
from tests.core.driver import Driver, charge, packs_of, reply_to, three_steps

COMMAND = Driver().command
ENVELOPES = [
    COMMAND,
    replace(COMMAND, retry=Retry(attempts=None).policy, input={"note": None}),
    reply_to(COMMAND, "done"),
    Marker(saga="order", id="o1", uid="u", at=1.5),
    Start(saga="order", id="заказ 1", labels={"customer": "c7"}),
    Query(saga="order", id="o1", client="c", wait=True),
    Action(saga="order", id="o1", verb=Verb.RESOLVE, by="ann", stop=1, done=False),
    Answer(client="c", request="q", run=Driver(done=3).report),
]
BODIES = [wire.encode(envelope) for envelope in ENVELOPES]
START = b'{"type":"start","saga":"s","id":"i",'


def changed(**fields):
    return json.dumps(json.loads(BODIES[0]) | fields).encode()


def test_every_envelope_arrives_equal_alone_or_in_a_pack():
    assert [wire.decode(body) for body in BODIES] == [[envelope] for envelope in ENVELOPES]
    assert [wire.decode(body) for body in packs_of(BODIES)] == [ENVELOPES]


def test_lone_envelope_is_not_wrapped_and_nothing_makes_no_message():
    assert (list(packs_of(BODIES[:1])), list(packs_of([]))) == (BODIES[:1], [])


def test_packs_are_limited_in_count_and_in_bytes():
    assert [len(wire.decode(body)) for body in packs_of(BODIES[:1] * (PACK_SIZE + 2))] == [PACK_SIZE, 2]
    large = changed(input="x" * PACK_BYTES)
    assert [len(wire.decode(body)) for body in packs_of([*BODIES[:2], large, BODIES[0]])] == [2, 1, 1]


def test_fields_that_other_languages_read_are_sent_even_when_they_hold_their_defaults():
    command, answer = (
        json.loads(BODIES[0]),
        json.loads(wire.encode(Answer(client="c", request="q", run=Driver().report))),
    )
    assert command.items() >= {"v": 1, "settle": False, "failed_round": 0, "keep": False}.items()
    assert answer["run"]["trimmed"] is False and [step["attempts"] for step in answer["run"]["steps"]] == [0, 0, 0]
    assert "attempts" not in json.loads(BODIES[1])["retry"]


def test_whole_number_may_be_written_with_a_point():
    assert wire.decode(changed(round=1.0)) == [COMMAND]


def test_unknown_fields_are_ignored():
    assert wire.decode(changed(added_later=1)) == [COMMAND]


UNREADABLE = {
    "empty": (b"", "truncated"),
    "not UTF-8": (b'{"type":"\xff"}', "not a valid envelope: Invalid UTF-8"),
    "not an object": (b"42", "not a valid envelope"),
    "unknown type": (b'{"type":"gossip"}', "gossip"),
    "missing field": (b'{"type":"start"}', "missing required field `saga`"),
    "future version": (changed(v=2, round="first"), "wire version is not 1"),
    "round 0": (changed(round=0), "round"),
    "NUL in an id": (changed(id="a\x00"), "id"),
    "newline after a name": (changed(saga="order\n"), "saga"),
    "surrogate": (changed(input="\ud800"), "not a valid envelope: Input data was truncated"),
    "infinity": (changed(input=[float("inf")]), "JSON is malformed"),
    "deadline is not a number": (changed(deadline="nan"), "deadline"),
    "no attempts": (changed(retry={"attempts": 0, "delay": 1, "backoff": 1, "max_delay": 1}), "attempts"),
    "65 deep": (START + b'"input":' + b"[" * 65 + b"]" * 65 + b"}", "nested more than 64"),
    "10,000 deep": (START + b'"input":' + b"[" * 10_000 + b"]" * 10_000 + b"}", "nested more than 64"),
    "pack 10,000 deep": (b"[" * 10_000 + b"]" * 10_000, "not a valid pack"),
    "endless number": (START + b'"input":' + b"9" * 1_000_000 + b"}", "out of range"),
    "empty pack": (b"[]", "1 to 1000 objects"),
    "cut pack": (b"[" + BODIES[0], "not a valid pack"),
    "endless pack": (b"[" + b"{}," * 500_000 + b"{}]", "1 to 1000 objects"),
    "endless faults": (b'{"type":"answer","run":{"steps":[' + b"{}," * 300_000 + b"{}]}}", "missing required field"),
    "oversize": (b" " * MAX_MESSAGE + BODIES[0], "the limit is"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_body_is_kept_intact_with_a_short_reason_in_bounded_time(name):
    body, reason = UNREADABLE[name]
    began = time.process_time()
    [result] = wire.decode(body)
    assert time.process_time() - began < 4
    assert result.body == body
    assert reason in result.reason
    assert len(result.reason) < 1000


def test_bad_envelope_in_a_pack_does_not_spoil_its_neighbours():
    [body] = packs_of([BODIES[0], changed(input=float("nan")), changed(v=2), BODIES[2]])
    first, *bad, last = wire.decode(body)
    assert (first, last) == (ENVELOPES[0], ENVELOPES[2])
    assert [type(result) for result in bad] == [Unreadable, Unreadable]


def test_answer_too_large_for_a_message_drops_the_results_and_says_so():
    report = Driver(done=3).report
    report.steps = [replace(report.steps[1], result={"ref": "x" * MAX_PAYLOAD})] * 9
    [answer] = wire.decode(wire.encode(Answer(client="c", request="q", run=report)))
    run = Run(answer.run, three_steps().input, three_steps().result)
    assert run.status == "completed"
    with pytest.raises(NotFound, match="too large"):
        run[charge]
