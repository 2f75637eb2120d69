"""Whatever is typed or piped in, it is understood or refused in words. No made-up address is connected to."""

import json
import os
import time
from contextlib import suppress
from urllib.parse import urlsplit

import click
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from yarl import URL

from sagaflow import ConfigurationError, InvalidInput
from sagaflow.cli.common.app_loader import load_app
from sagaflow.cli.common.json_argument import parse_json
from sagaflow.cli.common.options import Address, Seconds
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.process.exit_codes import Exit
from sagaflow.settings import Settings, address, parse_duration
from tests.cli.support import assert_refusal

ARGUMENT = st.text(max_size=8).map(str.encode) | st.binary(max_size=8)
ARGUMENT = ARGUMENT.map(lambda data: os.fsdecode(data.replace(b"\0", b"")))


def spliced(*pieces):
    """Arguments that come near to making sense."""
    return st.lists(st.sampled_from(pieces) | st.sampled_from(pieces) | ARGUMENT, max_size=7).map("".join)


JSON = spliced(*'[]{}",:-\n', '{"n":', '{"text":', '"\\ud800"', '"\\u0000"', "1", "1e999", "NaN", "null", "9" * 5000)
JSON |= st.builds('{{"{}": {}}}'.format, st.sampled_from(["n", "text"]), JSON)
DURATION = spliced(*"019.smhd -e", "999999999", "nan", "inf", "\u0663", "9" * 5000)
PLACE = spliced(*"[]:.,@%/?#=\\ ", "host", "::1", ":80", "99999", "x" * 64, "\u2100", "\u0663", "?heartbeat=", "~")


@given(JSON)
@example("[" * 100_000)
def test_json_is_refused_briefly_or_can_be_written_again(text):
    try:
        value = parse_json(text, alone=True)
    except InvalidInput as error:
        assert len(str(error)) < 700
    else:
        assert json.loads(json.dumps(value, allow_nan=False)) == value


@given(DURATION)
def test_duration_is_refused_or_is_finite_and_not_negative(text):
    assert 0 <= (parse_duration(text) or 0) < 1e14
    with suppress(click.BadParameter):
        assert 0 <= Seconds().convert(text, None, None) <= Seconds.LONGEST


@given(PLACE, st.sampled_from(["", ":80"]))
@example("a..b", ":80")
@example("\udcff", ":80")
def test_address_is_refused_or_is_one_that_a_socket_takes(text, port):
    with suppress(click.BadParameter):
        host, port = Address().convert(text + port, None, None)
        assert host.encode("idna") and host.isprintable() and 0 <= port < 65536


@settings(max_examples=300)
@given(st.sampled_from(["amqp://", "postgresql://"]), st.just("") | PLACE, PLACE)
@example("amqp://", "", "[host]")
@example("amqp://", "\u2100", "host")
@example("amqp://", "\udcff", "host")
@example("amqp://", "", "host?heartbeat=" + "9" * 5000)
@example("postgresql://", "", "a..b")
@example("postgresql://", "", "host:99999")
def test_url_is_refused_or_can_be_dialled_and_its_password_is_never_shown(scheme, password, rest):
    text, is_broker = f"{scheme}ann:s3cret{password}@{rest}", scheme == "amqp://"
    try:
        urls = Settings.load(text).brokers() if is_broker else [Settings.load(database_url=text).database()]
    except ConfigurationError as error:
        assert "s3cret" not in str(error)
        return
    for url in urls:
        assert "s3cret" not in address(url)
        if is_broker:
            assert URL(url).host.encode("idna")
        elif "," not in url:
            assert (urlsplit(url).hostname or "localhost").encode("idna") and (urlsplit(url).port or 0) < 65536


def test_long_run_of_separators_in_a_url_is_refused_quickly():
    began = time.process_time()
    with pytest.raises(ConfigurationError, match="malformed"):
        Settings.load("amqp://host" + "; " * 60_000 + "x").brokers()
    assert time.process_time() - began < 4


def test_sqlite_file_in_an_unknown_home_is_refused(bare):
    assert_refusal(bare.cli("list", "--database-url", "sqlite:///~no-such-user/x.db"), Exit.CONFIGURATION, "home")


@given(spliced(*".:/-", "app", ".py", "x" * 300))
def test_app_that_does_not_exist_is_refused_however_it_is_spelt(text):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConfigurationError):
        patch.syspath_prepend(os.curdir)  # So that what `load_app` adds is taken back.
        load_app(f"no_such_module{text}")


def assert_understood_or_refused(result):
    assert result.code in (Exit.OK, Exit.INVALID, Exit.CONFLICT), result.stderr
    assert "Traceback" not in result.stderr and (result.code == Exit.OK or result.stderr)


@settings(max_examples=40)
@given(
    st.tuples(st.sampled_from(["--older-than", "--newer-than"]), DURATION)
    | st.tuples(st.sampled_from(["--label", "--saga", "--step", "--limit"]), spliced(*"=%_'\"\\k1", "x" * 300))
)
@example(("--older-than", "999999999d"))
@example(("--limit", "9" * 5000))
def test_any_filter_is_understood_or_refused(site, option):
    assert_understood_or_refused(site.cli("list", "=".join(option)))


@settings(max_examples=20)
@given(
    st.lists(JSON.map(os.fsencode) | st.binary(), max_size=8),
    st.sampled_from([("--id-prefix", "f-"), ("--id-field", "text")]),
)
@example([b'{"text": "\\ud800"}', b'{"text": "\\u0000"}', b'{"text": ""}'], ("--id-field", "text"))
def test_any_file_of_starts_is_understood_or_refused(site, lines, options):
    assert_understood_or_refused(site.cli("start", "b", "--from", "-", *options, input=b"\n".join(lines)))


@settings(max_examples=20)
@given(spliced(*"=k", "x" * 300))
def test_any_label_of_a_start_is_understood_or_refused(site, label):
    assert_understood_or_refused(site.cli("start", "b", "--input", "{}", f"--label={label}"))


@pytest.mark.parametrize(
    "text",
    ['[{"n": 1}, {"n": 2}]', '\n[\n{"n": 1},\n{"n": 2}\n]', '[{"n": 1},\n{"n": 2}]', "[" + " " * MAX_MESSAGE + "]"],
    ids=["one line", "indented", "wrapped", "huge"],
)
def test_file_that_is_one_array_is_named_as_that_and_starts_nothing(site, text):
    result = site.cli("start", "b", "--from", "-", "--id-prefix=a-", "--label", "from=array", input=text.encode())
    assert_refusal(result, Exit.INVALID, "one JSON array")
    assert site.cli("list", "--json", "--label", "from=array").json() == []
