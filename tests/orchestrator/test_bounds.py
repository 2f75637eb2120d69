"""What an orchestrator keeps in memory."""

from dataclasses import replace

from msgspec import structs

from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Query
from sagaflow.orchestrator import cache, pipeline
from sagaflow.store.runs import SizedRun
from tests.choreography.support import Tap
from tests.core.driver import Driver, packs_of
from tests.site import A, Order, saga, until


def sized(id, *, revision, size):
    run = Driver().run
    return SizedRun(replace(run, origin=structs.replace(run.origin, id=id), revision=revision), size)


def test_short_runs_do_not_push_out_a_long_one_and_none_stays_for_ever():
    runs, long = cache.RunCache(), sized("long", revision=100, size=10**9)
    runs.put("long", long)
    for id in "abcdefgh":
        runs.put(id, sized(id, revision=1, size=cache.SHORT_RUNS_BYTES // 4 - cache.RUN_BYTES))
    assert [id for id in ("long", *"abcdefgh") if runs.get(id)] == ["long", *"efgh"]
    runs.forget_idle(long.run.head.updated_at + cache.FORGET_AFTER + 1)
    assert not any(runs.get(id) for id in ("long", *"abcdefgh"))


async def test_burst_of_queries_about_a_large_run_gets_only_as_many_answers_as_fit(site, monkeypatch):
    monkeypatch.setattr(pipeline, "ANSWER_BYTES", 500_000)
    order, tap = saga(steps=[A]), Tap()
    await site.run(order, prepare=tap)
    handle = await site.client.start(order, Order(text="x" * 100_000))
    queries = [Query(saga="order", id=handle.id, client="burst", request=f"q{n}") for n in range(wire.PACK_SIZE)]
    await site.publish(site.topology.requests("order"), *packs_of(map(wire.encode, queries)))

    def answers():
        return tap.sent(lambda sent: sent.type == "answer" and sent.client == "burst")

    await until(answers)
    assert (await handle.status()).status == "running"
    assert len(answers()) <= 5
