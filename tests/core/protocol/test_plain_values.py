"""Text and numbers of users' own types, such as enums, count as the plain values that they hold."""

from enum import Enum

import pytest
from msgspec.json import decode

from sagaflow import Retry
from sagaflow.client.broker_rpc import BrokerRpcClient
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.plan import RetryPolicy
from sagaflow.core.protocol.structs import to_json
from sagaflow.store.sql.locks import line_of
from tests.core.driver import Driver
from tests.core.engine.test_locks import locked

texts = pytest.mark.parametrize(
    "north", [Enum("Mixed", {"NORTH": "north"}, type=str).NORTH, Enum("Plain", {"NORTH": "north"}).NORTH, b"north"]
)


@texts
def test_lock_key_names_the_same_line_as_its_text(north):
    (lock,) = Driver(locked(lambda order: north)).run.head.locks
    assert line_of(lock) == "one:north"


@texts
def test_id_and_labels_are_sent_as_their_text(north):
    start = BrokerRpcClient(None, "test").prepare("start", saga="order", id=north, labels={north: north}).message
    assert (f"{start.id}", repr(start.labels)) == ("north", "{'north': 'north'}")


def test_numbers_of_other_types_are_stored_so_that_they_can_be_read():
    assert to_json([type("Float", (float,), {})(1.5), type("Int", (int,), {})(2)]) == b"[1.5,2]"
    assert decode(to_json(Retry(attempts=True).policy), type=RetryPolicy).attempts == 1


def test_wire_version_may_be_written_as_a_float():
    assert wire.decode(b'{"type":"query","v":1.0,"saga":"order","id":"1"}')[0].id == "1"
