"""Builds the `sagaflow` commands that the output suggests, quoted so that a user can paste them into a shell."""

import shlex

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.ops.advice import Move
from sagaflow.process.terminal_text import printable

RESULT = "<result as JSON>"


def command_line(
    connection: ConnectionOptions, name: str, id: str | None = None, *options: str, then: str | None = None
) -> str:
    """Return a `sagaflow` command as shell text. Server URLs are left out, because they contain passwords."""
    if url := connection.sqlite_url():
        options += (f"--database-url={url}",)
    if connection.namespace:
        options += (f"--namespace={connection.namespace}",)
    named = [word for word in (id, then) if word is not None]
    words = (*options, "--", *named) if id and id.startswith("-") else (*named, *options)
    return " ".join(map(_quote, ["sagaflow", name, *words]))


def move_line(connection: ConnectionOptions, id: str, stop: int, move: Move) -> str:
    options = [] if move.done is None else ["--as", "done" if move.done else "not-done"]
    if move.step:
        options += ["--step", move.step]
    if move.needs_result:
        options += ["--result", RESULT]
    return command_line(connection, move.verb, id, *options, "--stop", str(stop))


def _quote(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    # The word has characters that would be replaced when it is printed, so write it as shell byte escapes.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode()) + "'"
