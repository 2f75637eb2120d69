"""`manage.py sagaflow ...`: the whole command line, with Django set up."""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from sagaflow.cli import run


class Command(BaseCommand):
    help = "Run a sagaflow command, such as `sagaflow worker shop.sagas:app` or `sagaflow list`."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser is left out, since it would take --help and --version for itself."""
        # Child processes, as for --processes and --reload, must find the project where manage.py does.
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        _, arguments = _djangos_own().parse_known_args(argv[2:])
        raise SystemExit(run(arguments, "manage.py sagaflow"))

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **_: Any) -> None:
        """For `call_command`."""
        if code := run(list(args), "manage.py sagaflow"):
            raise CommandError(f"sagaflow {args[0]} exited with {code}.", returncode=code)


def _djangos_own() -> argparse.ArgumentParser:
    """Django has acted on these already."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser
