"""One server program: its process group, its log and the wait until it is ready."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sagaflow.servers.errors import USE_YOUR_OWN, ServersUnavailable, last_lines
from sagaflow.servers.guard import Guard

START_SECONDS = 90
STOP_SECONDS = 30


@dataclass(kw_only=True, repr=False)
class Process:
    title: str
    command: Sequence[str | Path]
    env: Mapping[str, str]
    folder: Path
    log: Path
    guard: Guard
    kill_signal: int
    # The user and group ids to run the program as, or None to use those of this process.
    account: tuple[int, int] | None = None
    _child: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _log_start: int = field(default=0, init=False)

    def launch(self) -> None:
        """Start the program unless it is running, without waiting for it."""
        if self._child is not None and self._child.poll() is None:
            return
        self.kill()
        user, group = self.account or (None, None)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=user,
                group=group,
                extra_groups=[] if self.account else None,
                # Keep Ctrl-C from reaching the server, because this process may still need it while shutting down.
                start_new_session=True,
            )
        self.guard.watch(self._child.pid, self.kill_signal)

    def output(self) -> str:
        """What the program has written since it was last launched."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        assert self._child is not None
        deadline = time.monotonic() + START_SECONDS
        while True:
            status = self._child.poll()
            if ready():
                return
            if status is not None or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        self.kill()
        what = f"was not ready in {START_SECONDS} s" if status is None else f"exited with status {status}"
        # Erlang logs long crash reports after the cause of a failure. Cut them off, so that the last lines show the
        # cause.
        log = re.split(r"supervisor: |crasher:", self.output())[0]
        raise ServersUnavailable(
            f"{self.title} failed to start: it {what}. From its log:\n{last_lines(log)}\n"
            f"Fix what the log names and try again, or {USE_YOUR_OWN}."
        )

    def run(self) -> None:
        """Launch a program that does one job, and wait until it has succeeded."""
        self.launch()
        try:
            self.wait_until(lambda: self._child is not None and self._child.returncode == 0)
        finally:
            self.kill()

    def kill(self) -> None:
        self.end(self.kill_signal)

    def end(self, first_signal: int) -> None:
        """Signal the program and wait until it is gone, with SIGKILL if it takes too long."""
        if self._child is None:
            return
        for number in (first_signal, signal.SIGKILL):
            if self._child.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self._child.pid, number)
                    self._child.wait(STOP_SECONDS)
        self.guard.forget(self._child.pid)
        self._child = None


def clean_environment(prefix: Path, home: Path) -> dict[str, str]:
    """Return a minimal environment, so that the user's PG*, RABBITMQ_* and ERL_* variables have no effect."""
    path = os.pathsep.join([str(prefix / "bin"), os.environ.get("PATH", os.defpath)])
    return {"PATH": path, "HOME": str(home)}
