"""Exits 0 if the audit passes, 1 if it fails or the demo cannot run, and 130 if it is interrupted."""

import argparse
import asyncio
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from rich.console import Console

from demo import DemoError
from demo.fleet import POLL, Fleet
from demo.sandbox import sandbox
from demo.story import tell
from sagaflow import SagaflowError
from sagaflow.process import log_format
from sagaflow.servers import ServersUnavailable


def main() -> int:
    parser = argparse.ArgumentParser("python -m demo", description="Take the example shop through crashes to an audit.")
    parser.add_argument("--embedded", action="store_true", help="use no servers: one process and a SQLite file")
    parser.add_argument("--keep", action="store_true", help="then keep the shop running, with its dashboard")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    log_format.configure("error")  # Unconfigured, the AMQP library prints a traceback when Ctrl-C cuts a call short.
    console = Console(highlight=False, markup=False, soft_wrap=True)
    try:
        with ExitStack() as cleanup:
            fleet = _open_fleet(cleanup, console.print, embedded=options.embedded)
            try:
                passed = asyncio.run(tell(console, fleet))
                if options.keep:
                    _keep_open(console, fleet)
                else:
                    console.print("\nTo look at these runs in the dashboard: make demo ARGS=--keep", style="dim")
                return 0 if passed else 1
            finally:
                for number in (signal.SIGINT, signal.SIGTERM):  # A second Ctrl-C must not cut the clean-up short.
                    signal.signal(number, signal.SIG_IGN)
                console.print("\nCleaning up.", style="dim")
    except (DemoError, SagaflowError) as error:
        print(f"The demo failed. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _keep_open(console: Console, fleet: Fleet) -> None:
    url = asyncio.run(fleet.start_dashboard())
    with suppress(KeyboardInterrupt):  # Here it is the way to end, and not an interruption.
        console.print(f"\nThe dashboard is at {url}\nCtrl-C stops the shop and removes its data.", style="bold")
        while True:
            fleet.check()
            time.sleep(POLL)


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
