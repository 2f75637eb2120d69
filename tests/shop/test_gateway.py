import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest

from sagaflow import Failed
from workers.contracts import Charge
from workers.gateway import DECLINED_CARD, Declined, open_gateway
from workers.payments import charge_card, find_charge


def pay(gateway, key="k", card="card_ok"):
    return gateway.charge(card, 500, reference="order", key=key)


def test_repeated_key_charges_once_even_after_a_restart(gateway):
    first = pay(gateway)
    with open_gateway() as reopened:
        assert pay(reopened) == first
        assert reopened.statement() == [first]


def test_decline_is_the_answer_for_its_key_for_good(gateway):
    for card in (DECLINED_CARD, "card_ok"):
        with pytest.raises(Declined, match="card was declined"):
            pay(gateway, card=card)
    assert gateway.statement() == []


def test_charge_is_refunded_once(gateway):
    paid = pay(gateway)
    refund = gateway.refund(paid.key, key="r")
    assert gateway.refund(paid.key, key="r") == refund
    for charge, key in [(paid.key, "r2"), ("missing", "r3"), (refund.key, "r4")]:
        with pytest.raises(Declined):
            gateway.refund(charge, key=key)
    assert gateway.statement() == [paid, refund]


def test_reconcile_finds_a_charge_that_was_made(gateway):
    cmd, ctx = Charge(card="card_ok", cents=500), SimpleNamespace(state=gateway, run_id="order", idempotency_key="k")
    assert charge_card(cmd, ctx) == find_charge(cmd, ctx)
    assert len(gateway.statement()) == 1


def test_reconcile_voids_the_key_so_a_late_worker_cannot_charge(gateway):
    cmd, ctx = Charge(card="card_ok", cents=500), SimpleNamespace(state=gateway, run_id="order", idempotency_key="k")
    for handler in (find_charge, charge_card):
        with pytest.raises(Failed, match="voided") as failure:
            handler(cmd, ctx)
        assert failure.value.certain
    assert gateway.statement() == []


def keys_that_stand(path, voids):
    standing = []
    with open_gateway(path) as gateway:
        for key in map(str, range(100)):
            try:
                standing.append((gateway.find_or_void(key) if voids else pay(gateway, key)).key)
            except Declined:
                continue
    return standing


def test_processes_that_race_to_charge_and_void_all_hear_the_same(tmp_path):
    path = tmp_path / "new" / "gateway.db"
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        heard = list(pool.map(keys_that_stand, [path] * 4, [False, True, False, True]))
    with open_gateway(path) as gateway:
        assert heard == [[entry.key for entry in gateway.statement()]] * 4
