"""What a person types, and nothing would use, is refused."""

import pytest

from sagaflow import App, InvalidInput
from sagaflow.testing import Harness
from tests.cli.support import assert_refusal
from tests.core.driver import RESULT, Driver
from tests.site import saga


def test_mistyped_field_is_refused_in_an_input_a_file_and_a_result(site):
    assert_refusal(site.cli("start", "order", "--input", '{"txet": "a"}'), 2, "txet", "Did you mean text?")

    lines = b'{"ref": "typing-1", "text": "a"}\n{"ref": "typing-2", "txet": "a"}\n'
    started = site.cli("start", "order", "--from", "-", "--id-field", "ref", "--json", input=lines)
    assert_refusal(started, 2, "Line 2:", "txet")
    assert (started.json()["started"], started.json()["refused"]) == (1, 1)

    site.until(id := site.begin("order", {"b": "raise"}), "stopped")
    resolved = site.cli("resolve", id, "--as", "done", "--result", '{"text": "a", "reciept": 1}')
    assert_refusal(resolved, 2, "reciept: there is no such field")


@pytest.mark.parametrize(
    ("verb", "arguments"),
    [("retry", {"result": {"n": 1}}), ("cancel", {"done": True}), ("settle", {"step": "shop.a"}), ("rerty", {})],
)
async def test_argument_that_an_action_does_not_use_is_refused(verb, arguments):
    async with Harness(App(sagas=[order := saga()])) as h:
        with pytest.raises(InvalidInput, match=verb):
            await h.handle(order, "o-1").act(verb, stop=1, **arguments)


def test_result_is_refused_for_a_step_that_is_not_done_and_for_a_compensation():
    run = Driver(done=1)
    run.reply("unknown")
    assert "not done has no result" in run.act("resolve", done=False, result=RESULT).message
    run.act("resolve", done=False)
    run.act("cancel")
    run.reply("unknown")
    assert "A compensation has no result" in run.act("resolve", done=True, result=RESULT).message
    assert run.state == "stopped: unknown"
