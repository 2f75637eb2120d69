import os
import signal

import pytest

from sagaflow.process.exit_codes import Exit
from sagaflow.store.sqlite.database import is_running
from tests.cli.support import APP, has_ended
from tests.processes import wait_for

GREETER = """
from pydantic import BaseModel
from sagaflow import App, Participant, Saga, Step
from words.english import WORD

class Text(BaseModel):
    text: str = ""
    do: dict = {}

say, greeter = Step("greeter.say", Text, Text, keep="it only speaks"), Participant("greeter")

@greeter.action(say)
async def speak(cmd, ctx):
    return Text(text=WORD)

app = App(sagas=[Saga("greet", Text).step(say)], participants=[greeter])
"""


@pytest.fixture
def words(tmp_path):
    (tmp_path / "greeter.py").write_text(GREETER)
    (tmp_path / "words").mkdir()
    file = tmp_path / "words" / "english.py"
    file.write_text("WORD = 'one'")
    return file


def spoken(site):
    return site.until(site.begin("greet"), "completed")["results"]["greeter.say"]["text"]


def test_only_a_change_to_the_users_python_restarts_the_app(bare, tmp_path, words):
    dev = bare.start("dev", "greeter:app", "--reload", env={"PYTHONDONTWRITEBYTECODE": ""}).ready()
    (tmp_path / ".venv").mkdir()
    for other in ("notes.txt", ".venv/library.py"):
        (tmp_path / other).touch()
    assert spoken(bare) == "one"

    # The same length and time, which Python's cache of bytecode takes for the same text.
    before, edited = words.stat(), words.with_suffix(".tmp")
    edited.write_text("WORD = 'two'")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited.replace(words)
    dev.logged("ready", 2)
    assert spoken(bare) == "two"
    assert len(bare.cli("list", "--json").json()) == 2
    assert [line["files"] for line in dev.events("reloading")] == [["words/english.py"]]
    assert dev.stderr.count("Its state is in") == 1

    os.killpg(dev.pid, signal.SIGINT)
    assert dev.wait() == 0
    assert all(has_ended(line["pid"]) for line in dev.events("ready"))
    assert "Traceback" not in dev.stderr


def test_broken_code_is_reported_and_waits_for_the_next_save(bare, words):
    def reports(phrase):
        wait_for(lambda: "It starts again when" in dev.stderr.partition(phrase)[2], explain=lambda: dev.stderr)

    words.write_text("WORD = (")
    dev = bare.start("dev", "greeter:app", "--reload")
    reports("SyntaxError")
    words.write_text("WORD = 'one'")
    assert "Its state is in" in dev.ready().stderr

    words.write_text("from sagaflow import Saga; Saga('a b', dict)")
    reports("cannot name a saga")
    words.write_text("WORD = 'mended'")
    dev.logged("ready", 2)
    assert spoken(bare) == "mended"
    assert dev.stop() == 0


def test_a_blocked_event_loop_does_not_hold_up_a_reload_and_its_run_resumes(bare, words):
    dev = bare.start("dev", APP, "--reload", "--grace", 0, env={"LEASE": "1"}).ready()
    waiter = bare.start("start", "order", "--id", "stuck", "--input", '{"do": {"b": "block the loop"}}', "--wait")
    bare.until_called("stuck", "b")
    words.write_text("WORD = 'two'")
    wait_for(lambda: has_ended(dev.events("ready")[0]["pid"]), 8)
    bare.mend("stuck")
    assert waiter.wait() == 0


def test_the_app_lets_go_of_the_file_when_the_watcher_is_killed(bare, tmp_path):
    dev = bare.start("dev", APP, "--reload")
    [ready] = dev.logged("ready")
    dev.signal(signal.SIGKILL)
    wait_for(lambda: has_ended(ready["pid"]), 10)
    assert not is_running(tmp_path / ".sagaflow" / "dev.db")


def test_a_second_signal_ends_the_watcher_and_the_app_at_once(bare):
    dev = bare.start("dev", APP, "--reload", "--grace", 60)
    [ready] = dev.logged("ready")
    bare.until_called(bare.begin("order", {"a": "hang"}), "a")
    dev.signal(signal.SIGTERM)
    dev.logged("draining")
    assert dev.stop() == Exit.INTERRUPTED
    wait_for(lambda: has_ended(ready["pid"]), 5)
