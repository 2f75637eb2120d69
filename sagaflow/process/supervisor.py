"""`--processes`: runs several copies of a command as child processes, and restarts any that exits."""

import os
import time
from collections.abc import Mapping, Sequence

from sagaflow.logs import get_logger
from sagaflow.process.child_process import Child
from sagaflow.process.exit_codes import Exit
from sagaflow.process.shutdown import Shutdown

POLL = 0.1
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30.0


class Supervisor:
    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str], count: int, shutdown: Shutdown) -> None:
        self._arguments = arguments
        self._variables = variables
        self._count = count
        self._children: list[Child] = []
        self._stopping = False
        self._log = get_logger(role=arguments[0], pid=os.getpid())
        shutdown.on_request, shutdown.on_force = self._stop, self._kill

    def run(self) -> int:
        try:
            # Start one child before the others, so that a wrong app or URL is reported only once.
            failure = self._start(1) or self._start(self._count)
            if not failure and not self._stopping:
                self._log.info("ready", processes=[child.process.pid for child in self._children])
                self._keep_alive()
        finally:
            for child in self._children:
                child.release()
            codes = [child.process.wait() for child in self._children]
        # Ignore the exit codes of children that never became ready. A signal to the process group can kill a child
        # before it installs its handlers, but such a child has no work to lose.
        endings = [code for code, child in zip(codes, self._children, strict=True) if code and child.is_ready]
        code = failure or (endings[0] if endings else Exit.OK)
        return code if code >= 0 else Exit.ERROR

    def _start(self, count: int) -> int:
        """Start children until `count` are ready, and return 0. If one exits first, return a failing exit code."""
        while not self._stopping:
            self._fill(count)
            for child in self._children:
                if (code := child.poll()) is not None:
                    return Exit.OK if self._stopping else code or Exit.ERROR
            if all(child.is_ready for child in self._children):
                break
            time.sleep(POLL)
        return Exit.OK

    def _keep_alive(self) -> None:
        pause, not_before = FIRST_PAUSE, 0.0
        while not self._stopping:
            for child in list(self._children):
                if (code := child.poll()) is not None and not self._stopping:
                    pause = FIRST_PAUSE if child.is_ready else min(2 * pause, LONGEST_PAUSE)
                    not_before = time.monotonic() + pause
                    self._log.error(
                        "process ended and will be replaced", child=child.process.pid, code=code, pause=pause
                    )
                    self._children.remove(child)
                    child.release()
            if time.monotonic() >= not_before:
                self._fill(self._count)
            time.sleep(POLL)

    def _fill(self, count: int) -> None:
        while len(self._children) < count:
            self._children.append(Child(self._arguments, self._variables))

    def _stop(self) -> None:
        self._stopping = True

    def _kill(self) -> None:
        for child in self._children:
            child.process.kill()
