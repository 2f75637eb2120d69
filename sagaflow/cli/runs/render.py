"""Formats runs as terminal text and as JSON."""

import json
from datetime import datetime
from typing import Any

from rich.text import Text

from sagaflow.cli.common.command_lines import command_line, move_line
from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.output import ALARM, Piece, columns, line, local
from sagaflow.core.protocol.status import Direction, Failure, Status
from sagaflow.ops.detail import Detail, HistoryLine
from sagaflow.ops.runs import Outline, Summary, span
from sagaflow.ops.waiting import Waiting

LONGEST_VALUE = 120
MOST_WAITS = 10

_COLOURS = {
    "green": ("completed", "done", "passed"),
    "yellow": ("compensating", "compensated", "rolling_back", "retrying", "blocked", "not_done"),
    "red": ("stopped", "abandoned", "failed", "errored", "invalid", "unknown", "forgotten", "flagged"),
    "dim": ("not_started", "skipped"),
}
_STYLES = {word: style for style, words in _COLOURS.items() for word in words}


def run_json(run: Detail, connection: ConnectionOptions) -> dict[str, Any]:
    moves = [{**vars(move), "command": move_line(connection, run.id, run.stops, move)} for move in run.advice.moves]
    fields = {name: value for name, value in vars(run).items() if name != "read_at"}
    return {**fields, "advice": {**vars(run.advice), "moves": moves}}


def table(runs: list[Summary]) -> list[Text]:
    header = [(title, "bold") for title in ("ID", "SAGA", "STATUS", "REASON", "STEP", "STARTED", "")]
    rows: list[list[Piece]] = [
        [
            run.id,
            run.saga,
            _word(run.status),
            run.reason or "-",
            run.step or "-",
            local(run.started_at),
            ("FLAGGED" if run.flags else "", ALARM),
        ]
        for run in runs
    ]
    return columns([header, *rows])


def headline(run: Outline) -> list[Text]:
    reason = f" ({run.reason}, stop {run.stops})" if run.status is Status.STOPPED else ""
    lines = [line("Run ", (run.id, "bold"), f" of {run.saga} v{run.version} is ", _word(run.status), reason)]
    lines += [line((f"FLAGGED: {flag}. Check its effects by hand.", ALARM)) for flag in run.flags]
    return lines


def full(run: Detail, connection: ConnectionOptions) -> list[Text]:
    facts = [("Started", local(run.started_at)), ("Input", _brief(run.input))]
    facts += [("Label", f"{key}={value}") for key, value in run.labels.items()]
    for name, inputs in run.replaced_inputs.items():
        facts += [("Replaced input", f"{name}: {_brief(input)}") for input in inputs]
    extras = {
        "Output": None if run.output is None else _brief(run.output),
        "Mode": run.mode != "orchestrated" and run.mode,
        "Parent": run.parent,
        "Follows from": run.correlation_id not in (run.id, run.parent) and run.correlation_id,
    }
    facts += [(name, value) for name, value in extras.items() if isinstance(value, str)]
    steps: list[list[Piece]] = [
        [
            step.name,
            _word(step.status),
            f"{step.attempts} attempts" if step.attempts > 1 else "",
            "" if run.results.get(step.name) is None else _brief(run.results[step.name]),
        ]
        for step in run.steps
    ]
    return [
        *headline(run),
        *columns(facts, "  "),
        *_section("Steps", columns(steps, "  ")),
        *_section("Timeline", columns([_event(run, event) for event in run.history], "  ")),
        *advice_sections(run, connection),
    ]


def advice_sections(run: Detail, connection: ConnectionOptions) -> list[Text]:
    """Format the sections that explain the run's status, its effects, what it waits for and what to do next."""
    advice = run.advice
    effects = [("stands", effect) for effect in advice.stands] + [("may stand", effect) for effect in advice.may_stand]
    moves = []
    for move in advice.moves:
        moves += [line(f"  {move.effect}"), line("    ", (move_line(connection, run.id, run.stops, move), "bold cyan"))]
    if advice.correctable:
        moves.append(
            line(f'  If the input of step "{advice.correctable}" is wrong, give the retry a new one with --input.')
        )
    if moves and (connection.broker_url or connection.database_url) and not connection.sqlite_url():
        moves.append(line("  Each needs --broker-url and --database-url too, unless SAGAFLOW_* variables give them."))
    return [
        *_section("Why", [line(f"  {sentence}") for sentence in advice.why]),
        *_section("Effects", columns([(effect.step, word, f"key {effect.key}") for word, effect in effects], "  ")),
        *_section("Waiting", _waiting(run, connection)),
        *_section("Next", moves),
    ]


def answer(event: HistoryLine) -> Text:
    word = "never ran" if event.event == "blocked" else event.event
    detail = f" ({event.text})" if event.text else ""
    return line(f"The participant answered for {_call(event)}: ", (word, _STYLES[event.event]), detail)


def failure_text(failure: Failure) -> str:
    code = "" if failure.message.startswith(failure.code) else failure.code
    return ": ".join(filter(None, [failure.step and f'At step "{failure.step}"', code, failure.message]))


_AT_DEADLINE = {"signal": "With no signal, the wait fails at", "sleep": "It ends at", "lock": "It gives up at"}


def _one_wait(run: Detail, connection: ConnectionOptions, waiting: Waiting) -> list[Text]:
    lines = [line(f"  For {waiting.text}")]
    for lock in waiting.locks:
        limit, holders = f" (limit {lock.limit})" if lock.limit else "", ", ".join(lock.holders)
        lines.append(line(f'  "{lock.key}"{limit} is held by {holders}. Runs ahead of this one: {lock.ahead:,}.'))
    if waiting.next_attempt_at:
        lines.append(line(f"  The next attempt is due at {_when(run, waiting.next_attempt_at)}."))
    if waiting.deadline_at:
        then = _AT_DEADLINE.get(waiting.on, "With no answer, the run stops at")
        lines.append(line(f"  {then} {_when(run, waiting.deadline_at)}."))
    if waiting.on == "signal" and waiting.subject:
        send = command_line(connection, "signal", run.id, "--value", "<value as JSON>", then=waiting.subject)
        lines.append(line("  To send it: ", (send, "bold cyan")))
    elif waiting.on == "child":
        lines.append(line("  To see it: ", (command_line(connection, "show", waiting.subject), "bold cyan")))
    return lines


def _waiting(run: Detail, connection: ConnectionOptions) -> list[Text]:
    if (waiting := run.waiting) is None:
        return []
    waits = [waiting, *waiting.others]
    lines = [text for one in waits[:MOST_WAITS] for text in _one_wait(run, connection, one)]
    if len(waits) > MOST_WAITS:
        lines.append(line(f"  And for {len(waits) - MOST_WAITS} more."))
    if waiting.overdue and waiting.wake_at:
        overdue = (
            f"  Its wake-up is overdue since {_when(run, waiting.wake_at)}: no orchestrator is running with version "
            f'{run.version} of saga "{run.saga}". Start one.'
        )
        lines.append(line((overdue, ALARM)))
    return lines


def _event(run: Detail, event: HistoryLine) -> list[Piece]:
    same_day = event.at.astimezone().date() == run.started_at.astimezone().date()
    at = event.at.astimezone().strftime("%H:%M:%S.%f" if same_day else "%Y-%m-%d %H:%M:%S.%f")[:-3]
    said = " ".join(filter(None, [event.text, event.by and f"(by {event.by})"]))
    return [(at, "dim"), _word(event.event), _call(event), said]


def _call(event: HistoryLine) -> str:
    return f"undo {event.step}" if event.direction is Direction.UNDO else event.step or ""


def _section(title: str, lines: list[Text]) -> list[Text]:
    return [line(), line((title, "bold")), *lines] if lines else []


def _word(word: str) -> Piece:
    return word, _STYLES.get(word, "red" if word.startswith("compensation_") else "")


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}... (--json shows it all)"


def _when(run: Detail, moment: datetime) -> str:
    ahead = (moment - run.read_at).total_seconds()
    return f"{local(moment)} ({f'in {span(ahead)}' if ahead > 0 else f'{span(-ahead)} ago'})"
