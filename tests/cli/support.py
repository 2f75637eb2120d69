"""A deployment of real processes, and a quick way to run short commands against it."""

import io
import json
import secrets
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import pytest

from sagaflow.cli import main
from sagaflow.process.exit_codes import Exit
from tests.cli.app import note_file
from tests.processes import ROOT, Processes, wait_for

APP = "tests.cli.app:app"


class Result(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def assert_refusal(result, code, *phrases):
    assert result.code == code, result.stderr
    assert "Traceback" not in result.stderr
    assert len(result.stderr) < 700
    for phrase in phrases:
        assert phrase in result.stderr


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def with_login(url, user, password):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{user}:{password}@{parts.netloc.rpartition('@')[2]}").geturl()


def printed_commands(output):
    """The arguments of each command in the output, as a real shell reads them."""
    lines = [line for line in output.split("\n") if line.startswith("    sagaflow ")]
    script = "sagaflow() { printf '%s\\0' \"$@\"; echo; }\n" + "\n".join(lines)
    read = subprocess.run(["bash", "-c", script], capture_output=True, check=True, text=True)
    return [line.split("\0")[:-1] for line in read.stdout.split("\n")[:-1]]


class Deployment(Processes):
    def __init__(self, folder, broker_url="", database_url=""):
        self.namespace = f"t{secrets.token_hex(5)}"
        # In a folder of its own, because commands with no URL find the `sagaflow dev` of the folder that they are in.
        env = {"NOTES": str(folder), "PYTHONPATH": str(ROOT)}
        super().__init__(folder, broker_url, database_url, self.namespace, env=env, cwd=folder)

    def cli(self, *arguments, env=None, input=b""):
        """Run a command inside this process, which saves the second that an interpreter takes to start."""
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(stdout), redirect_stderr(stderr):
            for name, value in {**self.env, **(env or {})}.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["sagaflow", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
            patch.chdir(self.cwd)
            # These would outlast the test.
            patch.setattr(sys, "path", sys.path.copy())
            patch.setattr("sagaflow.process.log_format.configure", lambda level: None)
            patch.setattr("sagaflow.process.shutdown.Shutdown", SimpleNamespace)
            patch.setattr("sagaflow.cli.processes.event_loop.exit_within", lambda seconds, code: None)
            with pytest.raises(SystemExit) as ended:
                main()
        return Result(ended.value.code or 0, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())

    def begin(self, saga, do=None, *options, id=None, text=""):
        id = id or secrets.token_hex(6)
        started = self.cli("start", saga, f"--id={id}", "--input", json.dumps({"do": do or {}, "text": text}), *options)
        assert started.code == 0, started.stderr
        return id

    def show(self, id, *options):
        return self.cli("show", "--json", *options, "--", id).json()

    def until(self, id, condition, *options):
        """Wait for a status, or for a condition on the run's JSON."""

        def reached():
            shown = self.cli("show", "--json", *options, "--", id)
            if shown.code == Exit.NOT_FOUND:  # The start is still in its queue.
                return None
            run = shown.json()
            return (condition(run) if callable(condition) else run["status"] == condition) and run

        return wait_for(reached, 30, lambda: self.cli("show", *options, "--", id).stdout)

    def mend(self, id):
        note_file(self.folder, id, "mended").touch()

    def calls(self, id):
        """The handler, attempt and idempotency key of each call."""
        file = note_file(self.folder, id, "calls")
        return [line.split() for line in file.read_text().splitlines()] if file.exists() else []

    def handlers(self, id):
        return " ".join(call[0] for call in self.calls(id))

    def until_called(self, id, handler):
        wait_for(lambda: handler in self.handlers(id).split())
