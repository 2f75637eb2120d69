"""Reads JSON from a command-line argument, a file or standard input."""

import json
import sys
from pathlib import Path
from typing import Any, NoReturn

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_MESSAGE, MAX_NESTING, MAX_PAYLOAD
from sagaflow.core.protocol.payload import Json, check_json


def read_json(option: str, argument: str) -> Json:
    """Parse an option's value, which is the JSON itself, `@file`, or `-` for standard input."""
    try:
        return parse_json(_read(argument) if argument == "-" or argument.startswith("@") else argument, alone=True)
    except OSError as error:
        problem = f"{argument.removeprefix('@')} cannot be read: {error.strerror}"
    except InvalidInput as error:
        problem = str(error)
    raise InvalidInput(f"Cannot use {option}: {problem}.")


def parse_json(text: str, *, alone: bool = False) -> Json:
    """Parse and validate JSON text.

    `alone` is true if the text is a whole argument, and false if it is one line of a file. It only affects the
    wording of a syntax error.
    """
    try:
        text.encode()
        return check_json(json.loads(text, object_pairs_hook=_object, parse_constant=_refuse_constant))
    except json.JSONDecodeError as error:
        problem = f"it is not JSON: {error.msg.removesuffix(' at')} at "
        if alone:
            problem += f"line {error.lineno}, column {error.colno}. "
            problem += """Quote it for the shell, as in '{"n": 1}', or name a file, as in @input.json"""
        else:
            problem += f"column {error.pos + 1}. Each line must be one whole JSON value"
    except RecursionError:
        problem = f"it is nested more than {MAX_NESTING} deep"
    except UnicodeError:
        problem = "it is not UTF-8. Save it in that encoding"
    except InvalidInput:
        raise
    except ValueError:
        problem = f"it has a number of more than {sys.get_int_max_str_digits()} digits. Send that as a string"
    raise InvalidInput(problem)


def _read(argument: str) -> str:
    # This limit only prevents reading an endless source. It is higher than the payload limit, which is checked
    # later and does not count white space.
    with sys.stdin.buffer if argument == "-" else Path(argument[1:]).open("rb") as source:
        data = source.read(MAX_MESSAGE + 1)
    if len(data) > MAX_MESSAGE:
        raise InvalidInput(f"it is over the limit of {MAX_PAYLOAD:,} bytes. Store it elsewhere and send a reference")
    return data.decode("utf-8-sig", "surrogateescape")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InvalidInput(f"an object has the key {key[:100]!r} twice. Keep the one that is meant")
        found[key] = value
    return found


def _refuse_constant(name: str) -> NoReturn:
    raise InvalidInput(f"JSON has no {name}. Use null or a string")
