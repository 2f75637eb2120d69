"""How a journal entry is stored: each fact once.

Most entries say that a step is done and that the next has been sent. Each of those is one short line, from which
both the call and its line of history are rebuilt. A step that takes the run's own input is only named, and so is the
plan, which all runs share. What fits none of these forms is stored as it is, and schema 1 stored all entries so.
"""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import astuple, replace

from sagaflow.core.protocol.keys import idempotency_key, record_key
from sagaflow.core.protocol.payload import Json, Meta
from sagaflow.core.protocol.plan import Plan
from sagaflow.core.protocol.state import Entry, Note, Origin, StepCall
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.core.protocol.structs import to_json


class _Sent(Struct, array_like=True, tag="sent"):
    step: str
    direction: Direction

    def expand(self, at: float, uid: str) -> tuple[StepCall, Note]:
        return StepCall(self.step, self.direction, at), Note(at, "sent", self.step, self.direction)


class _Done(Struct, array_like=True, tag="done"):
    """It was done in its first round, under the usual idempotency key."""

    step: str
    direction: Direction
    sent_at: float
    attempts: int
    result: Json
    result_meta: Meta | None

    def expand(self, at: float, uid: str) -> tuple[StepCall, Note]:
        step, direction = self.step, self.direction
        key = idempotency_key(record_key(uid, step, direction), 0)
        call = StepCall(step, direction, self.sent_at, 1, 0, Outcome.DONE, self.result, key, self.attempts)
        call.result_meta = self.result_meta
        return call, Note(at, "done", step, direction)


class _AnyNote(Struct, array_like=True, tag="note"):
    note: Note


_Line: TypeAlias = _Sent | _Done | _AnyNote | str
"""Text is a note that has only its event, such as "completed"."""


class _Origin(Origin, array_like=True):
    """The fields of `Origin` in order, with the id of the plan in its place."""

    plan: str  # type: ignore[assignment]


class _Short(NamedTuple):
    """It is an array, so that a release which does not know this form cannot take it for an empty entry."""

    at: float
    lines: list[_Line]
    sharing_input: tuple[str, ...] | bool = False
    """The steps whose input is that of the run, as it stood after this entry. True for that of the last line."""
    origin: _Origin | None = None
    rest: Entry | None = None


StoredEntry: TypeAlias = _Short | Entry
parse = Decoder(list[StoredEntry]).decode

_NOTHING = Entry()
_PLAN = Origin.__struct_fields__.index("plan")


def encode(entry: Entry, origin: Origin, at: float) -> str:
    """`origin` is the run's as this entry leaves it. If the entry holds it, the caller stores its plan."""
    lines, calls = _lines(entry, origin.uid, at)
    rest = replace(entry, origin=None, calls=calls, notes=[])
    sharing_input = list(takewhile(lambda name: _is_run_input(entry, name, origin), entry.inputs))
    if sharing_input:
        rest.inputs = _without(entry.inputs, sharing_input)
        rest.metas = entry.metas and (_without(entry.metas, sharing_input) or None)
    sharing = bool(sharing_input) and (sharing_input == _step_sent_last(lines) or sharing_input)
    fields = [at, lines, sharing, entry.origin and _origin_fields(entry.origin), None if rest == _NOTHING else rest]
    return to_json(_trimmed(fields)).decode()


def _origin_fields(origin: Origin) -> list[Any]:
    fields = list(astuple(origin))
    fields[_PLAN] = origin.plan.id
    return _trimmed(fields)


def _trimmed(fields: list[Any]) -> list[Any]:
    while fields[-1] is None:
        fields.pop()
    return fields


def _step_sent_last(lines: list[_Line]) -> list[str]:
    return [last.step] if lines and type(last := lines[-1]) is _Sent else []


def _lines(entry: Entry, uid: str, at: float) -> tuple[list[_Line], list[StepCall]]:
    """Also return the calls that the lines leave out. Those are the last ones, so the order of all is kept."""
    lines: list[_Line] = []
    calls, taken = entry.calls, 0
    for note in entry.notes:
        if taken < len(calls) and (line := _short_line(calls[taken], note, uid, at)):
            lines.append(line)
            taken += 1
        else:
            lines.append(note.event if note == Note(at, note.event) else _AnyNote(note))
    return lines, calls[taken:]


def _short_line(call: StepCall, note: Note, uid: str, at: float) -> _Sent | _Done | None:
    """A line is used only if it gives back exactly this call and this note."""
    line: _Sent | _Done
    if note.event == "sent":
        line = _Sent(call.step, call.direction)
    elif note.event == "done":
        line = _Done(call.step, call.direction, call.sent_at, call.attempts, call.result, call.result_meta)
    else:
        return None
    return line if line.expand(at, uid) == (call, note) else None


def _is_run_input(entry: Entry, name: str, origin: Origin) -> bool:
    value, meta = entry.inputs[name], entry.metas.get(name) if entry.metas else None
    # In Python 1, 1.0 and True are equal, so equal values must also have the same JSON.
    is_same = value is origin.input or (value == origin.input and to_json(value) == to_json(origin.input))
    return is_same and meta == origin.input_meta


def _without(values: Mapping[str, Json], names: list[str]) -> dict[str, Json]:
    left = dict(values)
    for name in names:
        left.pop(name, None)
    return left


def plan_ids(stored: Iterable[StoredEntry]) -> set[str]:
    return {one.origin.plan for one in stored if isinstance(one, _Short) and one.origin}


def expand(stored: Iterable[StoredEntry], origin: Origin | None, plans: Mapping[str, Plan]) -> list[Entry]:
    """`origin` is the run's as earlier entries left it. Short entries with no origin before them are left out."""
    entries = []
    for one in stored:
        if isinstance(one, Entry):
            origin = one.origin or origin
            entries.append(one)
            continue
        if one.origin:
            origin = replace(Origin(*astuple(one.origin)), plan=plans[one.origin.plan])
        if origin:
            entries.append(_entry(one, origin))
    return entries


def _entry(short: _Short, origin: Origin) -> Entry:
    entry = short.rest or Entry()
    entry.origin = origin if short.origin else None
    calls = []
    for line in short.lines:
        if isinstance(line, str):
            note = Note(short.at, line)
        elif isinstance(line, _AnyNote):
            note = line.note
        else:
            call, note = line.expand(short.at, origin.uid)
            calls.append(call)
        entry.notes.append(note)
    entry.calls = calls + entry.calls
    if names := _step_sent_last(short.lines) if short.sharing_input is True else short.sharing_input:
        entry.inputs = dict.fromkeys(names, origin.input) | entry.inputs
        if origin.input_meta is not None:
            entry.metas = dict.fromkeys(names, origin.input_meta) | (entry.metas or {})
    return entry
