"""The numbers and names that the manual states are those of the code."""

import re
from typing import get_args

import msgspec
import pytest

import sagaflow
from sagaflow import Participant, Saga, SagaflowError, Step, testing
from sagaflow.client import client
from sagaflow.core.choreography import hops
from sagaflow.core.engine import timers, transition
from sagaflow.core.inbox import commands, leases, replies
from sagaflow.core.protocol import limits, wire
from sagaflow.core.protocol.messages import Envelope, Start
from sagaflow.core.protocol.status import STATUS_CHANGES, Outcome
from sagaflow.orchestrator import cache, relay
from sagaflow.orchestrator.lane import LEAST_MESSAGE_BYTES
from sagaflow.orchestrator.lane import MAX_UNCONFIRMED_BYTES as UNCONFIRMED
from sagaflow.orchestrator.processor import LOAD_BYTES
from sagaflow.servers.cache import POSTGRES, RABBITMQ
from sagaflow.settings import Settings
from sagaflow.store import outbox
from sagaflow.store.sql import transactions
from sagaflow.store.sqlite import database as sqlite
from sagaflow.testing.trial import Fault
from sagaflow.transport import declaring, publisher, receiver
from sagaflow.transport.rabbitmq import acks
from sagaflow.transport.topology import Topology
from sagaflow.worker import lane, reply_buffer, worker
from tests.docs.pages import read, table

UNITS = {"MiB": 1 << 20, "years": 365 * 86400}
CONSTANTS = {
    "Payload": limits.MAX_PAYLOAD,
    "Meta": limits.MAX_META,
    "Nesting": limits.MAX_NESTING,
    "Message": limits.MAX_MESSAGE,
    "Text": limits.MAX_TEXT,
    "Steps": limits.MAX_STEPS,
    "Duration": limits.MAX_SECONDS,
}


def start(**fields):
    msgspec.convert({"type": "start", "saga": "s", "id": "1", **fields}, Start)


# These limits live in patterns, so they are tried at their edges.
PROBES = [
    ("Run id", lambda n: start(id="x" * n)),
    ("Labels", lambda n: start(labels={str(key): "" for key in range(n)})),
    ("Label key", lambda n: start(labels={"x" * n: ""})),
    ("Label value", lambda n: start(labels={"x": "x" * n})),
    ("Name", lambda n: Saga("x" * n, int)),
    ("Name", lambda n: Participant("x" * n)),
    ("Name", lambda n: Step("p." + "x" * n, int)),
    ("Namespace", lambda n: Settings.load(namespace="x" * n)),
]


def stated_limits():
    rows = [(what, *most.replace(",", "").split()) for what, most, _ in table("docs/reference.md", "What")]
    return {what: int(number) * UNITS.get(unit, 1) for what, number, unit, *_ in rows}


def test_limits_equal_the_constants():
    assert {what: most for what, most in stated_limits().items() if what not in dict(PROBES)} == CONSTANTS


@pytest.mark.parametrize(("what", "probe"), PROBES)
def test_limit_is_the_largest_value_that_is_accepted(what, probe):
    most = stated_limits()[what]
    probe(most)
    with pytest.raises((SagaflowError, msgspec.ValidationError)):
        probe(most + 1)


@pytest.mark.parametrize(
    ("page", "phrase"),
    [
        ("guarantees", f"answers within {client.RECORD_TIMEOUT:g} s"),
        ("guarantees", f"lease lasts {leases.LEASE:g} s"),
        ("guarantees", f"{leases.ABANDON_AFTER:g} s past its deadline"),
        ("guarantees", f"After {commands.RUN_ALONE_AFTER} lost leases"),
        ("guarantees", f"After {commands.MAX_CRASHES}, the step ends"),
        ("guarantees", f"idle for {transactions.IDLE_TIMEOUT:g} s"),
        ("architecture", f"idle for {sqlite.IDLE_TIMEOUT:g} s"),
        ("architecture", f"After {transition.FIRST_RESEND:g} s, or a third"),
        ("architecture", f"| Every {timers.MARKER_RESEND:g} s |"),
        ("architecture", f"Every {outbox.RESERVED_FOR:g} s, by any orchestrator"),
        ("architecture", f"Every {replies.REPUBLISH_AFTER:g} s, by any worker"),
        ("architecture", f"no confirm comes within {publisher.CONFIRM_PATIENCE:g} s"),
        ("architecture", f"{receiver.PREFETCH_BYTES >> 20} MiB, or {worker.COMMAND_PREFETCH_BYTES >> 20} MiB for"),
        *(("architecture", f"{size >> 20} MiB each") for size in (LOAD_BYTES, relay.BATCH_BYTES, worker.WAKE_BYTES)),
        ("architecture", f"{UNCONFIRMED >> 20} MiB, or {UNCONFIRMED // LEAST_MESSAGE_BYTES:,} messages"),
        ("architecture", f"up to {cache.LONG_RUN} changes | {cache.SHORT_RUNS_BYTES >> 20} MiB"),
        (
            "architecture",
            f"{cache.LONG_RUNS_BYTES >> 20} MiB, counted in the same way, but the {cache.LONG_RUNS_KEPT} most",
        ),
        ("architecture", f"more than {timers.LATE:g} s late"),
        ("architecture", f"under {lane.QUICK * 1000:g} ms"),
        ("architecture", f"replies for up to {reply_buffer.LINGER * 1000:g} ms"),
        ("architecture", f"gathered for up to {acks.GATHER_FOR * 1000:g} ms"),
        ("choreography", f"holds {declaring.BOUNDED_BYTES >> 30} GiB"),
        ("choreography", f"grows past {hops.MAX_HOP >> 20} MiB"),
        ("language", f"`.each` | {limits.MAX_ITEMS:,}, and {limits.MAX_MESSAGE >> 20} MiB"),
        ("language", f"`concurrency` | {limits.MAX_CONCURRENCY} |"),
        ("language", f"Locks of one run | {limits.MAX_LOCKS} |"),
        ("language", f"of a handler | {limits.MAX_EVENTS} |"),
        ("language", f"`size` | {limits.MAX_BATCH:,} |"),
        ("reference", f"`{RABBITMQ.version_variable}` | `{RABBITMQ.default_version}`"),
        ("reference", f"`{POSTGRES.version_variable}` | `{POSTGRES.default_version}`"),
        ("wire", f"up to {wire.PACK_SIZE} envelopes and {wire.PACK_BYTES >> 10} KiB"),
        ("wire", f"reads packs of up to {wire.MAX_PACK_SIZE:,}"),
    ],
)
def test_number_in_the_prose_equals_its_constant(page, phrase):
    assert phrase in read(f"docs/{page}.md")


@pytest.mark.parametrize(("module", "page"), [(sagaflow, "reference"), (testing, "testing")])
def test_every_public_name_is_documented(module, page):
    text = read(f"docs/{page}.md")
    assert [name for name in module.__all__ if not re.search(rf"(`|with |import ){name}\b", text)] == []


def test_diagram_of_statuses_is_drawn_from_the_table_of_changes():
    arrows = [f"    {old} --> {new}: {cause}\n" for (old, new), cause in STATUS_CHANGES.items()]
    diagram = "".join(["```mermaid\nstateDiagram-v2\n    [*] --> pending\n", *arrows, "```"])
    assert diagram in read("docs/guarantees.md"), f"Put this in docs/guarantees.md:\n{diagram}"


def test_faults_and_outcomes_are_all_listed():
    assert {row[0] for row in table("docs/testing.md", "Fault")} == set(Fault)
    assert {row[0] for row in table("docs/wire.md", "`outcome`")} == set(Outcome)


def test_envelopes_have_the_listed_fields():
    listed = {kind: {"v", "type", *fields.split(", ")} for kind, _, fields in table("docs/wire.md", "`type`")}
    assert listed == {kind.__struct_config__.tag: {"type", *kind.__struct_fields__} for kind in get_args(Envelope)}


def test_routes_and_queue_arguments_are_as_listed():
    topology = Topology("NS")
    routes = [
        topology.requests("SAGA"),
        topology.starts("SAGA"),
        topology.commands("PARTICIPANT.STEP", False),
        topology.commands("PARTICIPANT.STEP", True),
        topology.replies("SAGA", "PARTICIPANT.STEP"),
        topology.replies("SAGA", "PARTICIPANT.STEP", True),
        topology.markers("SAGA"),
        topology.markers("SAGA", True),
        topology.repeats("SAGA"),
        topology.subscription("PARTICIPANT", "EVENT"),
        topology.trigger("SAGA", "EVENT"),
        topology.answers("CLIENT"),
        topology.dead,
    ]
    listed = [(exchange, key, queue.split(",")[0]) for _, exchange, key, queue in table("docs/wire.md", "Carries")]
    assert listed == [route[:3] for route in routes]
    for column, route in enumerate((routes[0], topology.dead, topology.markers("SAGA", True)), 1):
        arguments = declaring.arguments(route, topology.dead)
        stated = {row[0]: row[column] for row in table("docs/wire.md", "Argument") if row[column]}
        assert stated == {name: str(value) for name, value in arguments.items()}
