"""`start --from`: starts one run for each line of a file. Memory use does not grow with the size of the file."""

import io
import json
import os
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from hashlib import sha256
from typing import IO, Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn

from sagaflow.cli.common import output
from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.json_argument import parse_json
from sagaflow.client.arguments import by_hand
from sagaflow.concurrency.tasks import at_most
from sagaflow.core.protocol.errors import Conflict, InvalidInput
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.process.exit_codes import Exit

AT_ONCE = 256
MOST_FAULTS_SHOWN = 50
_ONE_ARRAY = "The file seems to be one JSON array. Put each run's input on a line of its own, as `jq -c '.[]'` does."


async def start_all(
    connection: ConnectionOptions,
    saga: str,
    source: str,
    *,
    id_field: str | None,
    id_prefix: str,
    labels: Mapping[str, str],
    as_json: bool,
) -> Exit:
    counts = Counter[str]({"started": 0, "existing": 0, "queued": 0, "refused": 0})
    terminal = Console(stderr=True)
    first_is_array = False

    def refuse(number: int, error: Exception) -> None:
        counts["refused"] += 1
        if counts["refused"] <= MOST_FAULTS_SHOWN:
            tell(f"Line {number}: {error}")

    with ExitStack() as stack:
        file = stack.enter_context(_open(source))
        seen = stack.enter_context(closing(sqlite3.connect("")))  # An empty name makes SQLite use a temporary file.
        seen.execute("CREATE TABLE seen (key text PRIMARY KEY, times integer) WITHOUT ROWID")
        columns = [SpinnerColumn(), *Progress.get_default_columns()[:3], TextColumn("{task.fields[lines]:,} lines")]
        progress = stack.enter_context(
            Progress(*columns, console=terminal, disable=not terminal.is_terminal, transient=True)
        )
        size = None if source == "-" else os.fstat(file.fileno()).st_size or None
        task = progress.add_task("start", total=size, lines=0)

        def starts() -> Iterator[tuple[int, str, Any]]:
            nonlocal first_is_array
            is_first = True
            for number, line in enumerate(_lines(file), 1):
                progress.update(task, advance=len(line), lines=number)
                if is_first and (text := line.strip()):
                    is_first, first_is_array = False, text.startswith("[")
                    if first_is_array and text.endswith(("[", "{", "}", ",")):
                        # Stop here. The array's last item has no trailing comma, so it would parse and start a run.
                        raise InvalidInput(_ONE_ARRAY)
                try:
                    if line.strip():
                        value = parse_json(line)
                        id = _field(value, id_field, seen) if id_field else _derive_id(saga, value, seen)
                        yield number, id_prefix + id, value
                except InvalidInput as error:
                    refuse(number, InvalidInput(f"{error}."))

        async with connection.client() as client:

            async def start(item: tuple[int, str, Any]) -> None:
                number, id, value = item
                try:
                    handle = await client.start(
                        saga, by_hand(value, ignored=[id_field] if id_field else None), id=id, labels=labels
                    )
                except (InvalidInput, Conflict) as error:
                    return refuse(number, error)
                counts["queued" if not handle.recorded else "existing" if handle.existed else "started"] += 1

            await at_most(AT_ONCE, start, starts())
    if as_json:
        output.print_json(dict(counts))
    else:
        output.print_lines(
            [output.line(", ".join(f"{n:,} {what}" for what, n in counts.items() if n or what == "started"))]
        )
    if counts["queued"]:
        tell("No orchestrator answered for the queued ones. Any that it later refuses become dead letters.")
    if counts["existing"] and not (id_field or id_prefix):
        tell("--id-prefix is empty, so the existing runs may be those of equal lines in another file.")
    # Give this hint only after the single line is refused, because a list can be a saga's valid input.
    if first_is_array and counts["refused"] == counts.total() == 1:
        tell(_ONE_ARRAY)
    elif counts["refused"]:
        tell("Mend those lines and run the whole file again. No run starts twice.")
    return Exit.INVALID if counts["refused"] else Exit.OK


def _open(source: str) -> io.TextIOWrapper:
    try:
        raw = sys.stdin.buffer if source == "-" else open(source, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise InvalidInput(f"Cannot read {source}: {error.strerror}.") from None
    return io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape")


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_MESSAGE):
        if len(line) == MAX_MESSAGE:
            advice = _ONE_ARRAY if line.lstrip().startswith("[") else "Put each run's input on a line of its own."
            raise InvalidInput(f"A line is over {MAX_MESSAGE:,} characters. {advice}")
        if "\0" in line:
            raise InvalidInput("The file has NUL bytes, so it is not UTF-8 text. It may be UTF-16: save it as UTF-8.")
        yield line


def _field(value: Any, name: str, seen: sqlite3.Connection) -> str:
    if not isinstance(value, dict) or type(value.get(name)) not in (str, int):
        raise InvalidInput(f"it has no field {name!r} with text or a whole number, to be the run's id")
    if _times_seen(id := str(value[name]), seen) > 1:
        raise InvalidInput(f"an earlier line also has {id!r:.200} in field {name!r}, and each run needs its own id")
    return id


def _derive_id(saga: str, value: Any, seen: sqlite3.Connection) -> str:
    """Derive a run id from the line's value and the number of equal lines before it.

    The line number is not used, so editing other lines does not change the id.
    """
    digest = sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
    return f"{saga}-{digest}-{_times_seen(digest, seen)}"


def _times_seen(key: str, seen: sqlite3.Connection) -> int:
    """Count one more line with this key. It is stored as `repr` writes it, because SQLite refuses some text."""
    count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times"
    return int(seen.execute(count, [repr(key)]).fetchone()[0])
