"""The Jinja environment, and the filters that format times, numbers and statuses."""

import json
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from sagaflow.ops.runs import moment, span

LONGEST_JSON = 20_000

_TONES = {
    "good": "completed done passed locked",
    "busy": "running sent waiting settling signal child queued",
    "undo": "compensating compensated rolling_back cancel",
    "warn": "retrying blocked not_done deferred taken_over unknown forgotten compensation_unknown deadline timed_out",
    "bad": "stopped failed error errored invalid flagged compensation_failed definition_error cancel_refused",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def tone(word: str) -> str:
    return _TONE_OF.get(word, "idle")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else span(seconds)


def _utc(at: datetime | float) -> str:
    return f"{at if isinstance(at, datetime) else moment(at):%Y-%m-%d %H:%M:%S} UTC"


def _relative(at: datetime | float, now: float) -> str:
    ahead = (at.timestamp() if isinstance(at, datetime) else at) - now
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def _pretty(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= LONGEST_JSON else f"{text[:LONGEST_JSON]}\n... (the command line shows it all)"


TEMPLATES = Environment(
    loader=PackageLoader("sagaflow.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(
    tone=tone,
    duration=duration,
    utc=_utc,
    relative=_relative,
    pretty=_pretty,
    words=lambda word: word.replace("_", " "),
    number=lambda number: "-" if number is None else f"{number:,}",
)
