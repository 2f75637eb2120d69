"""Runs the named benchmarks on private servers."""

import os
import platform

import click

from benchmarks import scale, throughput
from benchmarks.rig import Rig
from sagaflow.servers import Servers
from sagaflow.servers.cache import POSTGRES, RABBITMQ


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*throughput.WORKLOADS, *scale.CASES]))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Throughput figures are those of the median round.")
def main(names: tuple[str, ...], rounds: int) -> None:
    """With no names, run empty, ledger, batch and alone."""
    with Servers(progress=print) as servers:
        versions = f"RabbitMQ {RABBITMQ.version()}, PostgreSQL {POSTGRES.version()}"
        print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {versions}")
        for name in dict.fromkeys(names or throughput.WORKLOADS):
            rig = Rig(servers, name)
            scale.CASES[name](rig) if name in scale.CASES else throughput.run(name, rig, rounds)


main()
