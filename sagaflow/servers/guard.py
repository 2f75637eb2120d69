"""A process that cleans up after the servers' owner, however the owner ends.

It reads "PID SIGNAL" lines from a pipe, which the kernel closes even when the owner is SIGKILLed. Then
it signals those process groups and removes the data. The owner therefore needs no signal handlers.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

GRACE_SECONDS = 5
FORGET = 0


class Guard:
    """The owner's end of the pipe."""

    def __init__(self, folder: os.PathLike[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", __file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, pid: int, kill_signal: int) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d %d\n" % (pid, kill_signal))

    def forget(self, pid: int) -> None:
        self.watch(pid, FORGET)

    def close(self) -> None:
        # An explicit last line, because a fork of the owner may hold the pipe open.
        self._process.communicate(b"\n")


def _signal_group(pid: int, number: int) -> bool:
    try:
        os.killpg(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _main(folder: str) -> None:
    # A supervisor may signal the whole tree at once, and the guard has to be the last to go.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    watched: dict[int, int] = {}
    while words := sys.stdin.readline().split():
        watched[int(words[0])] = int(words[1])
    alive = [pid for pid, number in watched.items() if number != FORGET and _signal_group(pid, number)]
    deadline = time.monotonic() + GRACE_SECONDS
    while alive and time.monotonic() < deadline:
        time.sleep(0.02)
        alive = [pid for pid in alive if _signal_group(pid, 0)]
    for pid in alive:
        _signal_group(pid, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(sys.argv[1])
