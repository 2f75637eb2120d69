"""The codes that a process exits with. docs/cli.md lists them."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    INVALID = 2
    CONFIGURATION = 3
    UNAVAILABLE = 4
    NOT_FOUND = 5
    CONFLICT = 6
    REFUSED = 7
    TIMEOUT = 8
    RUN_STOPPED = 9
    RUN_NOT_COMPLETED = 10
    INTERRUPTED = 130
    CLOSED_PIPE = 141
