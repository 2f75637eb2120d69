"""A watchdog process that cleans up when the process that started the servers (the owner) exits for any reason.

The guard reads "PID SIGNAL" lines from a pipe, which the kernel closes even if the owner gets SIGKILL. When the
pipe closes, the guard signals those process groups and removes the data folder. The owner therefore needs no signal
handlers.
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
    """Starts the guard process, and tells it which process groups to signal when this process exits."""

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
        # Send an empty line to end the input. Closing the pipe is not enough, because a forked child may hold it open.
        self._process.communicate(b"\n")


def _signal_group(pid: int, number: int) -> bool:
    try:
        os.killpg(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _main(folder: str) -> None:
    # Ignore SIGTERM. A supervisor may signal the whole process tree at once, and the guard must survive to clean up.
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
