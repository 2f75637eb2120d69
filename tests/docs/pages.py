"""The manual's pages, and their parts."""

import re
from typing import NamedTuple

from tests.processes import ROOT

PAGES = [path.relative_to(ROOT).as_posix() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    return [Block(*parts) for parts in _FENCE.findall(read(page))]


def prose(page):
    return _FENCE.sub("", read(page))


def table(page, heading):
    """The cells of the table that has this first column heading, by row, with the backticks taken out."""
    (body,) = re.findall(rf"^\| {re.escape(heading)} \|.*\n.*\n((?:\|.*\n)+)", prose(page), re.MULTILINE)
    return [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in body.splitlines()]
