"""Writes results to standard output. Strings are passed to rich only as `Text`, so that none is parsed as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeAlias

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from sagaflow.process.terminal_text import printable

Piece: TypeAlias = str | tuple[str, str]
"""Part of a line: either plain text, or a pair of text and a rich style."""


def line(*pieces: Piece) -> Text:
    pairs = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    return Text.assemble(*[(printable(text), style) for text, style in pairs])


def columns(rows: Iterable[Sequence[Piece]], indent: str = "") -> list[Text]:
    """Align the rows in columns. Cells are never cut or wrapped, so that users can copy an id or grep a line."""
    cells = [[line(cell) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        text = Text(indent)
        for cell, width in zip(row, widths, strict=True):
            if width:
                text.append(cell).append(" " * (width - cell.cell_len + 2))
        text.rstrip()
        lines.append(text)
    return lines


def print_lines(lines: Iterable[Text]) -> None:
    console = Console(soft_wrap=True)
    # Capture the output and write it here, because on a closed pipe rich would exit with 1, the code for a bug.
    with console.capture() as capture:
        for text in lines:
            console.print(text)
    _write(capture.get())


def print_json(value: object, *, one_line: bool = False) -> None:
    _write(json.dumps(to_jsonable_python(value), indent=None if one_line else 2) + "\n")


def _write(text: str) -> None:
    encoding = sys.stdout.encoding
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


ALARM = "bold red"


def local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"
