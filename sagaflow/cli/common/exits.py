"""Turns a command's exception into an error message and an exit code. docs/cli.md lists the codes."""

import os
import sys
import traceback
from contextlib import suppress

import click

from sagaflow.process.exit_codes import Exit
from sagaflow.process.terminal_text import printable_lines


def tell(message: str) -> None:
    """Write a message to standard error, so that standard output contains only the command's result."""
    from sagaflow.core.protocol.limits import hide_passwords

    with suppress(OSError):
        click.echo(printable_lines(hide_passwords(message)), err=True)


def explain(error: BaseException) -> Exit:
    """Print the error and return its exit code. Only an unexpected exception is printed with a traceback."""
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        click.echo(error.format_message(), err=True)
        return Exit.INVALID
    if isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        hint = f"\nSee `{context.command_path} --help`." if context else ""
        tell(f"Error: {error.format_message()}{hint}")
        return Exit.INVALID
    if isinstance(error, KeyboardInterrupt | click.Abort):
        tell("Interrupted. Whatever was already sent still applies.")
        return Exit.INTERRUPTED
    if isinstance(error, BrokenPipeError) and not _users_frames(error):
        # Python flushes standard output again at exit, which would fail on the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        tell("The output is cut short, because its reader closed the pipe.")
        return Exit.CLOSED_PIPE
    if (code := _code_of(error)) is not None:
        where = "".join(f"\n  at {frame.filename}:{frame.lineno}" for frame in _users_frames(error)[-1:])
        tell(f"Error: {error}{where}")
        return code
    report = traceback.TracebackException.from_exception(error)
    if (frames := _users_frames(error)) or isinstance(error, SyntaxError):
        report.stack = traceback.StackSummary.from_list(frames)
    tell("".join(report.format()).rstrip())
    return Exit.ERROR


def _code_of(error: BaseException) -> Exit | None:
    from sagaflow.core.protocol import errors
    from sagaflow.servers.errors import ServersUnavailable

    codes = {
        errors.InvalidInput: Exit.INVALID,
        errors.ConfigurationError: Exit.CONFIGURATION,
        errors.DefinitionError: Exit.CONFIGURATION,
        errors.Unavailable: Exit.UNAVAILABLE,
        ServersUnavailable: Exit.UNAVAILABLE,
        errors.NotFound: Exit.NOT_FOUND,
        errors.Conflict: Exit.CONFLICT,
        errors.Refused: Exit.REFUSED,
        errors.WaitTimeout: Exit.TIMEOUT,
        errors.SagaflowError: Exit.ERROR,
    }
    return next((code for kind, code in codes.items() if isinstance(error, kind)), None)


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the traceback from the first frame in the user's code onwards, without sagaflow and importlib frames."""
    frames: list[traceback.FrameSummary] = []
    walk = traceback.walk_tb(error.__traceback__)
    for (frame, _), summary in zip(walk, traceback.extract_tb(error.__traceback__), strict=False):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("sagaflow", "importlib") and (frames or package in users_packages):
            frames.append(summary)
    return frames


users_packages: set[str] = set()
"""The top-level packages that apps were loaded from."""
