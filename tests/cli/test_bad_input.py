import socket
import subprocess
import sys
from urllib.parse import quote

import pytest

from sagaflow.cli import cli
from sagaflow.process.environment import CONCURRENCY, CONNECTIONS
from sagaflow.process.exit_codes import Exit
from sagaflow.serving import GRACE
from tests.cli.support import APP, assert_refusal, with_login
from tests.processes import ROOT


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_help_has_examples_and_loads_nothing_heavy(bare):
    for name in cli.commands:
        assert f"  sagaflow {name}" in bare.cli(name, "--help").stdout
    command = [sys.executable, "-X", "importtime", "-m", "sagaflow", "show", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split()[-1] for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"pydantic", "rich", "structlog", "asyncio", "asyncpg", "aio_pika"}


def test_the_defaults_are_the_runtimes():
    defaults = {option.name: option.default for option in cli.commands["worker"].params}
    assert [defaults[name] for name in ("concurrency", "connections", "grace")] == [CONCURRENCY, CONNECTIONS, GRACE]


def test_the_reference_names_every_command_option_and_exit_code():
    page = (ROOT / "docs" / "cli.md").read_text()
    for code in Exit:
        assert f"| {code.value} | `{code.name}` |" in page
    for name, command in cli.commands.items():
        assert f"`{name}" in page
        for option in command.params:
            assert option.param_type_name == "argument" or option.hidden or f"`{option.opts[0]}" in page


@pytest.mark.parametrize(
    ("input", "phrase"),
    [
        pytest.param("{n: 1}", "not JSON", id="malformed"),
        pytest.param("", "not JSON", id="empty"),
        pytest.param("[" * 10_000 + "]" * 10_000, "nested more than 64", id="very deep"),
        pytest.param("[" * 65 + "]" * 65, "nested more than 64", id="deep"),
        pytest.param('{"n": NaN}', "JSON has no NaN", id="nan"),
        pytest.param('{"n": 1e999}', "JSON has no inf", id="overflow"),
        pytest.param('{"do": {"a": "", "a": ""}}', "key 'a' twice", id="duplicate key"),
        pytest.param("9" * 5000, "digits", id="long number"),
        pytest.param("@no-such-file", "no-such-file cannot be read", id="missing file"),
        pytest.param('{"text": "\\ud800"}', "cannot be sent", id="half a character"),
        pytest.param(f'"{"x" * 2**20}"', "the limit is 1,048,576", id="large"),
        pytest.param('{"n": "many"}', "does not fit Script: n:", id="misfit"),
    ],
)
def test_bad_json_is_refused_with_its_cause(site, input, phrase):
    assert_refusal(site.cli("start", "order", "--input", input), Exit.INVALID, phrase)


@pytest.mark.parametrize(
    ("input", "phrase"), [(b'"\xff"', "not UTF-8"), (b" " * 2**24, "limit")], ids=["bytes", "endless"]
)
def test_bad_standard_input_is_refused(bare, input, phrase):
    assert_refusal(bare.cli("start", "order", "--input", "-", input=input), Exit.INVALID, phrase)


@pytest.mark.parametrize(
    ("command", "code", "phrase"),
    [
        ("start ordr --input {}", Exit.NOT_FOUND, 'no saga "ordr"'),
        ("start a/b --input {}", Exit.INVALID, "cannot name a saga"),
        ("start order --input {} --id=", Exit.INVALID, "up to 200 characters"),
        ("start order --input {} --label k", Exit.INVALID, "KEY=VALUE"),
        ("start order --input {} --label k=1 --label k=2", Exit.INVALID, "two values"),
        ("start order --input {} --timeout nan", Exit.INVALID, "out of range"),
        ("show nothing", Exit.NOT_FOUND, 'no run "nothing"'),
        ("show \udcff", Exit.INVALID, "not UTF-8"),
        ("retry nothing", Exit.NOT_FOUND, 'no run "nothing"'),
        ("resolve x --as not-done --result 1", Exit.INVALID, "has no result"),
        ("list --status stuck", Exit.INVALID, "stopped"),
        ("list --namespace a.b", Exit.CONFIGURATION, "cannot be the namespace"),
        ("lst", Exit.INVALID, "No such command"),
    ],
)
def test_a_wrong_argument_is_named(site, command, code, phrase):
    assert_refusal(site.cli(*command.split()), code, phrase)


def test_a_missing_url_is_named(bare):
    assert_refusal(bare.cli("list"), Exit.CONFIGURATION, "SAGAFLOW_DATABASE_URL")
    assert_refusal(bare.cli("start", "order", "--input", "{}"), Exit.CONFIGURATION, "SAGAFLOW_BROKER_URL")
    assert_refusal(bare.cli("worker", APP), Exit.CONFIGURATION, "SAGAFLOW_BROKER_URL")


def test_reading_an_empty_database_creates_nothing(own):
    for _ in range(2):
        assert_refusal(own.cli("list"), Exit.CONFIGURATION, "no sagaflow tables")


def test_an_unreachable_server_is_named_without_its_password(site, closed_port):
    broker, database = (f"{scheme}://ann:s3cret@127.0.0.1:{closed_port}/x" for scheme in ("amqp", "postgresql"))
    for result in (
        site.cli("orchestrator", APP, "--broker-url", broker),
        site.run("worker", APP, "--database-url", database, "--processes", 2),
        site.cli("start", "order", "--input", "{}", "--broker-url", broker),
        site.cli("list", "--database-url", database),
    ):
        assert_refusal(result, Exit.UNAVAILABLE, f"127.0.0.1:{closed_port}")
        assert len(result.stderr.splitlines()) == 1
        assert "s3cret" not in result.stderr


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("worker no_such_module:app", 'no module "no_such_module"'),
        ("worker tests.cli.app:ap", "Did you mean tests.cli.app:app?"),
        ("worker tests.cli.app:shop", "is a Participant, not an App"),
        ("worker tests/cli/app.py", "as in tests.cli.app:app"),
        ("worker tests.cli.app:only_sagas", "has no participants"),
        ("orchestrator tests.cli.app:only_participants", "has no sagas"),
    ],
)
def test_a_wrong_app_is_named(bare, command, phrase):
    assert_refusal(bare.cli(*command.split()), Exit.CONFIGURATION, phrase)


def test_a_bug_in_the_users_module_shows_only_the_users_frames(bare, tmp_path):
    (tmp_path / "mine.py").write_text("def load():\n    import missing_library\n\nload()\n")
    result = bare.run("worker", "mine:app", cwd=tmp_path)
    assert result.code == Exit.ERROR
    frames = [line.rpartition("/")[2] for line in result.stderr.splitlines() if line.startswith("  File")]
    assert frames == ['mine.py", line 4, in <module>', 'mine.py", line 2, in load']
    assert "No module named 'missing_library'" in result.stderr


def test_a_refused_definition_names_its_line(bare, tmp_path):
    (tmp_path / "mine.py").write_text("from sagaflow import Saga\nSaga('a b', dict)\n")
    assert_refusal(bare.run("worker", "mine:app", cwd=tmp_path), Exit.CONFIGURATION, "cannot name", "mine.py:2")


@pytest.mark.parametrize("mark", "@#/?%")
def test_a_raw_or_wrong_password_is_never_shown(site, mark):
    for password in (f"Zq1{mark}Xy2", quote(f"Zq1{mark}Xy2", safe="")):
        broker, database = (with_login(site.env[f"SAGAFLOW_{n}_URL"], "ann", password) for n in ("BROKER", "DATABASE"))
        for result in (
            site.cli("start", "order", "--input", "{}", "--broker-url", broker),
            site.cli("list", "--database-url", database),
            site.cli("list", database),
        ):
            assert result.code in (Exit.CONFIGURATION, Exit.UNAVAILABLE, Exit.INVALID)
            assert "Zq1" not in result.stderr
            assert "Xy2" not in result.stderr
