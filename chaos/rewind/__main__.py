"""Runs one soak of rewinds on private servers, and prints what it found."""

from collections import Counter
from pathlib import Path

import click

from chaos.command import Say, conduct, keep_option
from chaos.postgres import private_postgres
from chaos.rewind.audit import CODES, Record
from chaos.rewind.soak import RewindSoak
from chaos.stage import NAMESPACE, set_stage
from demo.fleet import Fleet
from sagaflow import Client
from sagaflow.servers import Servers


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the orders, and what each caller does after a rewind.")
@click.option("--seconds", default=15, type=click.IntRange(1), help="Of load before, between and after the rewinds.")
@keep_option
def main(seed: int, seconds: int, keep: Path) -> None:
    async def soak(servers: Servers, fleet: Fleet, say: Say) -> list[str]:
        with private_postgres() as workers_database:
            async with (
                set_stage(servers, fleet, workers_url=workers_database.url) as stage,
                Client(servers.broker_url, namespace=NAMESPACE) as client,
            ):
                say(f"seed {seed}: {len(fleet.commands)} processes are ready")
                records, problems = await RewindSoak(stage, client, seed, say).run(seconds)
        show("orders", [record for id, record in records.items() if "/" not in id])
        show("child runs", [record for id, record in records.items() if "/" in id])
        return problems

    conduct(soak, nodes=1, kept=keep / f"rewind-seed-{seed}")


def show(title: str, records: list[Record]) -> None:
    counts = Counter(dict.fromkeys((f"stopped as {code}" for code in CODES), 0))
    counts.update(map(str, records))
    lines = (f"  {count:,} {state}" for state, count in sorted(counts.items()))
    print(f"\n{len(records):,} {title}", *lines, sep="\n")


main()
