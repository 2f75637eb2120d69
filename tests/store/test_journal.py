"""A run's journal holds each fact once, and gives back exactly what was stored."""

import pytest

from sagaflow.core.engine import rules
from sagaflow.core.protocol.messages import Start
from sagaflow.core.protocol.state import Entry, Origin
from sagaflow.core.protocol.structs import to_json
from sagaflow.store.runs import Change
from sagaflow.store.sql import journal
from tests.core.driver import Driver, reply_to, stored_entry
from tests.site import Order, saga
from tests.store.test_contracts import DEFINITIONS, opened, started


def test_input_is_stored_once_however_many_steps_take_it():
    definitions = {"order": {1: saga()}}
    start = Start(saga="order", id="1", input=Order(n=987654321).model_dump())
    turns = [rules.apply(definitions, None, [start], 1000, "uid")]
    while turns[-1].run.head.flights:
        reply = reply_to(turns[-1].messages[0], "done", result={"n": 1})
        turns.append(rules.apply(definitions, turns[-1].run, [reply], 1001, ""))
    text = "".join(journal.encode(turn.entry, turn.run.origin, turn.run.head.updated_at) for turn in turns)
    assert (turns[-1].run.head.status, len(turns[-1].run.inputs) > 1) == ("completed", True)
    assert (text.count("987654321"), text.count("deadline")) == (1, 0)


@pytest.mark.parametrize("value", [{"n": 1.0}, {"n": True}])
def test_step_input_that_only_python_takes_for_the_runs_own_is_kept(value):
    run = Driver().run
    assert run.origin.input == value
    assert to_json(stored_entry(Entry(inputs={"a": value}), run).inputs["a"]) == to_json(value)


def test_stored_order_of_an_origins_fields_does_not_change():
    stored = "id uid saga version started_at labels plan input input_meta sent_input parent correlation_id"
    assert " ".join(Origin.__struct_fields__).startswith(f"{stored} causation_id trace context")


@pytest.mark.embedded_too
async def test_runs_share_one_stored_plan_and_a_run_without_it_is_damaged(site):
    database, turns = (await opened(site)).database, [started("1"), started("2"), started("3")]
    await database.runs("one").save([Change(turn.run, turn.entry) for turn in turns[:2]])
    await database.runs("two").save([Change(turns[2].run, turns[2].entry)])
    assert len(await site.sql(f"SELECT id FROM {site.table('plans')}")) == 1
    assert (await database.runs("two").load(["3"]))["3"].run.origin.plan == DEFINITIONS["order"][1].plan

    async with database.transaction() as transaction:
        await transaction.connection.execute(f"DELETE FROM {site.table('plans')}")
        await transaction.commit()
    assert "plan is missing" in (await database.runs("one").load(["1"]))["1"].run.damage

    # A database that has gone back in time gets the plan again with the next run.
    await database.runs("one").save([Change((fourth := started("4")).run, fourth.entry)])
    assert (await database.runs("one").load(["1"]))["1"].run == turns[0].run
