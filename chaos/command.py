"""What the soaks' commands share: private servers, a running account, and the logs of a soak that fails."""

import logging
import shutil
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NoReturn, TypeAlias

import click
import uvloop

from chaos.stage import settings_for
from demo.fleet import Fleet
from sagaflow.servers import Servers

Say: TypeAlias = Callable[[str], object]

keep_option = click.option(
    "--keep", default=".sagaflow/chaos", type=Path, help="Where the logs of a soak that fails are kept."
)


def conduct(soak: Callable[[Servers, Fleet, Say], Awaitable[list[str]]], *, nodes: int, kept: Path) -> NoReturn:
    """Run a soak, print the problems that it returns, and exit with 1 if there are any."""
    logging.disable()  # The client would report every outage.
    began = time.monotonic()

    def say(text: str) -> None:
        print(f"{time.monotonic() - began:6.1f} s  {text}", flush=True)

    async def run() -> list[str]:
        return await soak(servers, fleet, say)

    with Servers(nodes=nodes, progress=say) as servers, Fleet(settings_for(servers)) as fleet:
        is_clean = False
        try:
            show_lines("problems", problems := uvloop.run(run()))
            is_clean = not problems
        finally:
            if not is_clean:
                shutil.copytree(fleet.folder, kept, dirs_exist_ok=True)
                for node in servers.nodes:
                    shutil.copy(node.log, kept / f"{node.name}.log")
                say(f"the logs are in {kept}")
    say("nothing lost, doubled or stuck" if is_clean else "FAILED")
    sys.exit(not is_clean)


def show_lines(title: str, lines: Sequence[object]) -> None:
    print(f"{len(lines)} {title}", *(f"  {line}" for line in lines[:30]), sep="\n")
