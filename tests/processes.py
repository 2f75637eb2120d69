"""Real `python -m sagaflow` processes, which are always reaped.

with Processes(tmp_path, broker_url, database_url, namespace) as processes:
    worker = processes.start("worker", "shop:app").ready()
    assert processes.run("list", "--json").json() == []
    assert worker.stop() == 0
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent
TIMEOUT = 60
SAGAFLOW = (sys.executable, "-m", "sagaflow")

# A shell starts background jobs with Ctrl-C ignored, and the processes started here would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_for(condition, timeout=TIMEOUT, explain=lambda: ""):
    """Return the condition's value once it is true."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still waiting after {timeout} s\n{explain()}"
        time.sleep(0.02)
    return value


class Process:
    """Its output goes to files, so it never blocks on a full pipe. It leads a process group of its own."""

    def __init__(self, arguments, folder, *, env, cwd, input="", program=SAGAFLOW, **streams):
        folder = Path(tempfile.mkdtemp(prefix="process-", dir=folder))
        source, self._out, self._err = folder / "stdin", folder / "stdout", folder / "stderr"
        source.write_text(input)
        with source.open() as stdin, self._out.open("a") as stdout, self._err.open("a") as stderr:
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr, **streams}
            command = [*map(str, program), *map(str, arguments)]
            self.popen = subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)
        self.pid = self.popen.pid
        self._closed = False

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def code(self):
        """None while it runs."""
        return self.popen.poll()

    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    def events(self, event=None):
        """The log so far, or its lines with that event."""
        lines = [json.loads(line) for line in self.stderr.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if event in (None, line["event"])]

    def logged(self, event, count=1, timeout=TIMEOUT):
        """Wait until the event has been logged that many times, and return those lines."""

        def found():
            ended, lines = self.code is not None, self.events(event)
            assert len(lines) >= count or not ended, f"exited with {self.code} before {event!r}\n{self.stderr}"
            return len(lines) >= count and lines

        return wait_for(found, timeout, lambda: self.stderr)

    def ready(self):
        self.logged("ready")
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        wait_for(lambda: self.code is not None, timeout, lambda: self.stderr)
        return self.code

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """SIGKILL it, together with any children."""
        if not self._closed:
            self._closed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()


class Processes:
    def __init__(self, folder, broker_url="", database_url="", namespace="", *, env=None, cwd=ROOT):
        self.folder = folder
        self.cwd = cwd
        self.env = {
            **{name: value for name, value in os.environ.items() if name != "SAGAFLOW_LOG_LEVEL"},
            "SAGAFLOW_BROKER_URL": broker_url,
            "SAGAFLOW_DATABASE_URL": database_url,
            "SAGAFLOW_NAMESPACE": namespace,
            **(env or {}),
        }
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()

    def start(self, *arguments, env=None, cwd=None, **options):
        """Start a command. `input` is text for its stdin; `stdout` and `stderr` replace the files.

        `program` replaces `python -m sagaflow`, for instance to use another interpreter.
        """
        process = Process(arguments, self.folder, env={**self.env, **(env or {})}, cwd=cwd or self.cwd, **options)
        self._started.append(process)
        return process

    def run(self, *arguments, **options):
        """Run a command to its end."""
        process = self.start(*arguments, **options)
        process.wait()
        process.kill()
        return process
