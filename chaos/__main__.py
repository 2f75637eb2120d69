"""Runs one soak on private servers, and prints what it found."""

from collections import Counter
from pathlib import Path

import click

from chaos.command import Say, conduct, keep_option, show_lines
from chaos.faults.kinds import kinds
from chaos.soak import Findings, Soak
from chaos.stage import set_stage
from demo.fleet import Fleet
from sagaflow.servers import Servers


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the orders, and the kind, target and length of each fault.")
@click.option("--runs", default=20_000, type=click.IntRange(500), help="At least this many.")
@click.option("--faults", default=100, type=click.IntRange(0))
@click.option("--nodes", default=3, type=click.IntRange(1, 5), help="Of the broker.")
@click.option("--timed/--untimed", default=True, help="First inject each kind alone, and hold recovery to its limit.")
@click.option("--break-deduplication", is_flag=True, help="Show that the audit can fail.")
@click.option("--only", multiple=True, metavar="TEXT", help="Inject only the kinds with this in their name.")
@keep_option
def main(
    seed: int, runs: int, faults: int, nodes: int, timed: bool, break_deduplication: bool, only: list[str], keep: Path
) -> None:
    async def soak(servers: Servers, fleet: Fleet, say: Say) -> list[str]:
        async with set_stage(servers, fleet, forgetful=break_deduplication) as stage:
            say(f"seed {seed}: {len(fleet.commands)} processes are ready")
            chosen = [kind for kind in kinds(stage) if not only or any(text in kind.name for text in only)]
            if not chosen:
                names = "; ".join(kind.name for kind in kinds(stage))
                raise click.UsageError(f"--only matches none of the kinds, which are: {names}")
            show(findings := await Soak(stage, chosen, seed, say).run(runs=runs, faults=faults, timed=timed))
            return findings.problems

    conduct(soak, nodes=nodes, kept=keep / f"seed-{seed}")


def show(findings: Findings) -> None:
    print(f"\n{'fault':<28}{'injected':>9}{'recovery':>10}{'limit':>7}")
    for kind, count in sorted(findings.injected.items()):
        took, limit = findings.recoveries.get(kind, (None, None))
        print(f"{kind:<28}{count:>9}{'' if took is None else f'{took:.1f} s':>10}{f'{limit} s' if limit else '':>7}")
    endings = Counter((who.saga.name, who.run.status if who.run else "stuck") for who in findings.customers)
    print(f"\n{findings.injected.total()} faults, {len(findings.customers):,} runs")
    for (saga, status), count in sorted(endings.items()):
        print(f"  {saga}: {count:,} {status}")
    show_lines("stops, each then retried", [stop for who in findings.customers for stop in who.stops])


main()
