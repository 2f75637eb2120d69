"""Runs one soak on private servers, and prints what it found."""

import logging
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import click
import uvloop

from chaos.soak import Findings, Soak
from chaos.stage import set_stage, settings_for
from demo.fleet import Fleet
from sagaflow.servers import Servers


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the orders, and the kind, target and length of each fault.")
@click.option("--runs", default=20_000, type=click.IntRange(500), help="At least this many.")
@click.option("--faults", default=100, type=click.IntRange(0))
@click.option("--nodes", default=3, type=click.IntRange(1, 5), help="Of the broker.")
@click.option("--timed/--untimed", default=True, help="First inject each kind alone, and hold recovery to its limit.")
@click.option("--break-deduplication", is_flag=True, help="Show that the audit can fail.")
@click.option("--keep", default=".sagaflow/chaos", type=Path, help="Where the logs of a soak that fails are kept.")
def main(seed: int, runs: int, faults: int, nodes: int, timed: bool, break_deduplication: bool, keep: Path) -> None:
    logging.disable()  # The client would report every outage.
    began = time.monotonic()

    def say(text: str) -> None:
        print(f"{time.monotonic() - began:6.1f} s  {text}", flush=True)

    async def soak() -> Findings:
        async with set_stage(servers, fleet, forgetful=break_deduplication) as stage:
            say(f"seed {seed}: {len(fleet.commands)} processes are ready")
            return await Soak(stage, seed, say).run(runs=runs, faults=faults, timed=timed)

    with Servers(nodes=nodes, progress=say) as servers, Fleet(settings_for(servers)) as fleet:
        is_clean = False
        try:
            show(findings := uvloop.run(soak()))
            is_clean = not findings.problems
        finally:
            if not is_clean:
                kept = keep / f"seed-{seed}"
                shutil.copytree(fleet.folder, kept, dirs_exist_ok=True)
                for node in servers.nodes:
                    shutil.copy(node.log, kept / f"{node.name}.log")
                say(f"the logs are in {kept}")
    say("nothing lost, doubled or stuck" if is_clean else "FAILED")
    sys.exit(not is_clean)


def show(findings: Findings) -> None:
    print(f"\n{'fault':<26}{'injected':>9}{'recovery':>10}{'limit':>7}")
    for kind, count in sorted(findings.injected.items()):
        took, limit = findings.recoveries.get(kind, (None, None))
        print(f"{kind:<26}{count:>9}{'' if took is None else f'{took:.1f} s':>10}{f'{limit} s' if limit else '':>7}")
    endings = Counter((who.saga.name, who.run.status if who.run else "stuck") for who in findings.customers)
    print(f"\n{findings.injected.total()} faults, {len(findings.customers):,} runs")
    for (saga, status), count in sorted(endings.items()):
        print(f"  {saga}: {count:,} {status}")
    stops = [stop for who in findings.customers for stop in who.stops]
    for title, lines in (("stops, each then retried", stops), ("problems", findings.problems)):
        print(f"{len(lines)} {title}", *(f"  {line}" for line in lines[:30]), sep="\n")


main()
