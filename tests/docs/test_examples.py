"""Each page's examples run from top to bottom in one empty folder, with no SAGAFLOW_* URL set.

A new page under docs/ needs no test code. The language of a fenced block says what is done with it:

python   If its first line is `# name.py`, it is saved under that name and imported. Otherwise it runs as a script.
text     Straight after a script: all that the script prints. Anywhere else it is ignored.
diff     `--- name.py`, then `-` and `+` lines: an edit to a saved file.
console  Each `$ command` runs in sh. It must exit with 0 and print the lines below it, and nothing else.
         `# exits with N` after a command expects another code.
         `# keeps running` leaves it running once it has printed the word "ready" and, somewhere, the lines below it.
         When the page ends it gets SIGTERM, and must exit with 0.
         A command that starts with `. ` or `export ` applies to all that follow.
sh       Not run: for installing, make, and whatever else is slow or outside the folder.

Output is standard output and error together. In quoted output, `...` stands for any text within a line, or on a
line of its own for any lines. Times, dates, UUIDs, blank lines and the width of spaces are not compared.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, Block, blocks
from tests.processes import TIMEOUT, wait_for

_VARYING = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d(\.\d+)?|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SETTINGS = ("SAGAFLOW_BROKER_URL", "SAGAFLOW_DATABASE_URL", "SAGAFLOW_NAMESPACE", "SAGAFLOW_LOG_LEVEL")


def matches(quoted, printed):
    def lines(text):
        return [" ".join(line.split()) for line in _VARYING.sub("*", text).splitlines() if line.strip()]

    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in lines(quoted)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))) is not None


class Reader(ExitStack):
    """Does what a page says. No process that it starts outlives it."""

    def __init__(self, scratch):
        super().__init__()
        self._scratch = scratch
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._env = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
        self._env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env["PYTHONDONTWRITEBYTECODE"] = "1"  # A quick edit could otherwise leave stale bytecode in use.
        self._preamble = []
        self._running = []

    def follow(self, page):
        for block, after in zip(page, [*page[1:], Block("", "")], strict=True):
            if block.language == "python":
                self._python(block.text, after.text if after.language == "text" else "...")
            elif block.language == "diff":
                self._edit(block.text)
            elif block.language == "console":
                assert block.text.startswith("$ "), f"a console block must start with a command:\n{block.text}"
                for part in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
                    self._command(*part.split("\n", 1))
        for process, output in reversed(self._running):
            process.terminate()
            assert process.wait(TIMEOUT) == 0, f"{process.args}\n{output()}"

    def _python(self, source, quoted):
        if named := re.match(r"# (\w+)\.py\n", source):
            (self._folder / f"{named[1]}.py").write_text(source)
            self._run(f"python -c 'import {named[1]}'", "")
        else:
            (self._folder / "example.py").write_text(source)
            self._run("python example.py", quoted)

    def _edit(self, diff):
        header, *lines = diff.splitlines(keepends=True)
        file = self._folder / header.removeprefix("---").strip()
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert file.read_text().count(old) == 1, f"{file.name} must have these lines once:\n{old}"
        file.write_text(file.read_text().replace(old, new))

    def _command(self, command, quoted):
        if command.startswith((". ", "export ")):
            self._preamble.append(command)
        elif command.endswith("# keeps running"):
            process, output = self._start(f"exec {command}")
            self._running.append((process, output))

            def is_ready():
                assert process.poll() is None, f"$ {command}\nhas exited:\n{output()}"
                return re.search(r"\bready\b", output()) and matches(f"...\n{quoted}\n...", output())

            wait_for(is_ready, explain=lambda: f"$ {command}\n{output()}")
        else:
            code = re.search(r"# exits with (\d+)$", command)
            self._run(command, quoted, int(code[1]) if code else 0)

    def _run(self, command, quoted, code=0):
        process, output = self._start(command)
        assert process.wait(TIMEOUT) == code, f"$ {command}\nexited with {process.returncode}:\n{output()}"
        assert matches(quoted, output()), f"$ {command}\nThe page says:\n{quoted}\nIt printed:\n{output()}"

    def _start(self, command):
        with tempfile.NamedTemporaryFile("a", dir=self._scratch, delete=False) as log:
            process = subprocess.Popen(
                ["sh", "-ec", "\n".join([*self._preamble, command])],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(_reap, process)
        return process, Path(log.name).read_text


def _reap(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def has_examples(page):
    return any(block.language in ("python", "console") for block in blocks(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)))
def test_examples_do_what_the_page_says(page, tmp_path):
    with Reader(tmp_path) as reader:
        reader.follow(blocks(page))


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes_under_another_language(page):
    assert {block.language for block in blocks(page)} <= {
        "python",
        "text",
        "diff",
        "console",
        "mermaid",
        "sh",
        "json",
        "sql",
    }


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ([Block("python", "print(1)\n"), Block("text", "2\n")], "It printed"),
        ([Block("python", "# broken.py\nimport nothing_of_the_kind\n")], "exited with 1"),
        ([Block("console", "$ echo a; echo b\na\n")], "It printed"),
        ([Block("console", "$ true  # exits with 3\n")], "exited with 0"),
        ([Block("console", "$ true  # keeps running\n")], "has exited"),
        ([Block("python", "# a.py\n"), Block("diff", "--- a.py\n-x = 1\n+x = 2\n")], "these lines once"),
    ],
)
def test_wrong_example_fails(page, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint), Reader(tmp_path) as reader:
        reader.follow(page)
