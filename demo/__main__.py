"""Exits 0 if the audit passes, 1 if it fails or the demo cannot run, and 130 if it is interrupted."""

import argparse
import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack

from rich.console import Console

from demo import DemoError
from demo.fleet import Fleet
from demo.sandbox import sandbox
from demo.story import tell
from sagaflow import SagaflowError
from sagaflow.cli import logs
from sagaflow.servers import ServersUnavailable


def main() -> int:
    parser = argparse.ArgumentParser("python -m demo", description="Take the example shop through crashes to an audit.")
    parser.add_argument("--embedded", action="store_true", help="use no servers: one process and a SQLite file")
    embedded = parser.parse_args().embedded
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logs.configure("error")  # Unconfigured, the AMQP library prints a traceback when Ctrl-C cuts a call short.
    console = Console(highlight=False, markup=False, soft_wrap=True)
    try:
        with ExitStack() as cleanup:
            fleet = _open_fleet(cleanup, console.print, embedded=embedded)
            try:
                return 0 if asyncio.run(tell(console, fleet)) else 1
            finally:
                for number in (signal.SIGINT, signal.SIGTERM):  # A second Ctrl-C must not cut the clean-up short.
                    signal.signal(number, signal.SIG_IGN)
                console.print("\nCleaning up.", style="dim")
    except (DemoError, SagaflowError) as error:
        print(f"The demo failed. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _open_fleet(cleanup: ExitStack, say: Callable[[str], object], *, embedded: bool) -> Fleet:
    servers = None
    if not embedded:
        try:
            servers = cleanup.enter_context(sandbox(say))
        except ServersUnavailable as error:
            say(f"{error}\n\nThe servers cannot be had here, so the demo runs embedded.")
    fleet = cleanup.enter_context(Fleet(servers))
    if servers is None:
        say(f"Embedded: no servers, and all state in {fleet.settings.sqlite_file()}")
    return fleet


if __name__ == "__main__":
    sys.exit(main())
