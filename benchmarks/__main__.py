"""Runs the named benchmarks on private servers."""

import os
import platform
import signal
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import contest, lineup, plot, report
from benchmarks.cases import backlog, corners, features, full, scale, slow
from benchmarks.load import IN_FLIGHT, WrongResult
from benchmarks.peers import install
from benchmarks.rig import Rig
from sagaflow.servers import Servers
from sagaflow.servers.cache import POSTGRES, RABBITMQ
from sagaflow.servers.errors import ServersUnavailable

CASES = {
    "full": full.full,
    "backlog": backlog.backlog,
    "slow": slow.slow,
    "corners": corners.corners,
    "storage": corners.storage,
    "features": features.features,
    "growth": scale.growth,
    "burst": scale.burst,
    "repair": scale.repair,
    "stored": scale.stored,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*lineup.CONTESTS, *CASES]))
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(lineup.SYSTEMS, case_sensitive=False),
    help="Run this system and leave out the others. Repeat for several.",
)
@click.option(
    "--rounds", default=contest.ROUNDS, type=click.IntRange(1), show_default=True, help="Rounds of each workload."
)
@click.option(
    "--scale",
    "factor",
    default=1.0,
    type=click.FloatRange(0.001, 100),
    help="Multiply the lengths of rounds and the numbers of runs by this. Default: 1.",
)
@click.option("--in-flight", type=click.IntRange(2, IN_FLIGHT), help="Runs in flight, in place of each system's own.")
@click.option("--plot", "chart", type=click.Path(dir_okay=False, path_type=Path), help="Write an SVG bar chart here.")
def main(
    names: tuple[str, ...], only: tuple[str, ...], rounds: int, factor: float, in_flight: int | None, chart: Path | None
) -> None:
    """With no names, run empty, ledger, batch, alone and choreographed beside the peers.

    The other names are cases for sagaflow alone.
    """
    chosen = list(dict.fromkeys(names or lineup.CONTESTS))
    workloads, systems = [name for name in chosen if name in lineup.CONTESTS], only or lineup.SYSTEMS
    if chart and not workloads:
        raise click.UsageError(f"--plot has nothing to draw. Name one of {', '.join(lineup.CONTESTS)}.")
    if chart and not chart.parent.is_dir():
        raise click.UsageError(f"--plot cannot write to {chart.parent}, which is not a folder. Create it first.")
    peers = [install.prepare(system) for system in systems if workloads and system != lineup.SAGAFLOW]
    with Servers(progress=print) as servers:
        versions = f"RabbitMQ {RABBITMQ.version()}, PostgreSQL {POSTGRES.version()}"
        machine = f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}"
        print(machine, f"sagaflow {version('sagaflow-rabbitmq')}", *peers, sep="\n")
        results = {}
        for name in dict.fromkeys(lineup.CONTESTS[workload] for workload in workloads):
            field = [each for each in lineup.contestants(name, workloads) if each.system in systems]
            if in_flight and name != "alone":
                field = [replace(each, in_flight=in_flight) for each in field]
            entries = [(each, Rig(servers, f"{name}_{number}", factor)) for number, each in enumerate(field)]
            print(f"\n{name}", flush=True)
            results[name] = contest.hold(entries, rounds)
            report.show(results[name])
        report.show_targets(results)
        if chart:
            chart.write_text(plot.svg(results, f"{machine}. Median of {rounds} alternating rounds."))
        for name in chosen:
            if name in CASES:
                print(f"\n{name}", flush=True)
                CASES[name](Rig(servers, name, factor))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # Unwinding ends the child processes.
    try:
        main()
    except ServersUnavailable as error:
        sys.exit(str(error))
    except WrongResult as error:
        sys.exit(f"{error}\nNo figure is given for wrong work. Run this name alone to see whether it happens again.")
