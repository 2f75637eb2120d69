"""Exits 0 if the audit passes, 1 if it fails or the demo cannot run, and 130 if it is interrupted."""

import asyncio
import signal
import sys

from rich.console import Console

from demo import DemoError
from demo.fleet import Fleet
from demo.sandbox import sandbox
from demo.story import tell
from sagaflow import SagaflowError


def main() -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    console = Console(highlight=False, markup=False, soft_wrap=True)
    try:
        with sandbox(console.print) as settings, Fleet(settings) as fleet:
            try:
                return 0 if asyncio.run(tell(console, settings, fleet)) else 1
            finally:
                for number in (signal.SIGINT, signal.SIGTERM):  # A second Ctrl-C must not cut the clean-up short.
                    signal.signal(number, signal.SIG_IGN)
                console.print("\nCleaning up.", style="dim")
    except (DemoError, SagaflowError) as error:
        print(f"The demo failed. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
