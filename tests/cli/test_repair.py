"""Each command that `show` prints is run on a run of its own, and must do what it says."""

from dataclasses import dataclass, field

import pytest

from sagaflow.cli.common.command_lines import RESULT
from sagaflow.process.exit_codes import Exit
from tests.cli.support import assert_refusal, printed_commands


@dataclass
class Stop:
    saga: str
    do: dict
    says: str
    moves: dict
    """In the order printed: the status and the step statuses that each leads to."""
    first: list = field(default_factory=list)
    """What is done to the stopped run beforehand."""


COMPLETED = "completed: done done done"
STOPS = {
    "silent": Stop(
        "hasty",
        {"b": "hang"},
        'silent on step "shop.b": no answer within 1 s',
        {
            "settle": "stopped: done unknown not_started",
            "retry": COMPLETED,
            "cancel": "stopped: done unknown not_started",
            "abandon": "abandoned: done unknown not_started",
        },
    ),
    "late reply": Stop(
        "hasty",
        {"b": "hang"},
        'now known: step "shop.b" is done',
        {
            "retry": COMPLETED,
            "cancel": "compensated: compensated compensated not_started",
            "abandon": "abandoned: done done not_started",
        },
        ["mend"],
    ),
    "late failure": Stop(
        "hasty",
        {"b": "hang, then fail"},
        "which rolls the run back",
        {
            "retry": "compensated: compensated failed not_started",
            "cancel": "compensated: compensated failed not_started",
            "abandon": "abandoned: done failed not_started",
        },
        ["mend"],
    ),
    "never ran": Stop(
        "hasty_tx",
        {"t": "hang"},
        'step "shop.t" never ran',
        {
            "retry": COMPLETED,
            "cancel": "compensated: compensated not_done not_started",
            "abandon": "abandoned: done not_done not_started",
        },
        ["settle"],
    ),
    "unknown": Stop(
        "order",
        {"b": "raise"},
        'Nobody knows whether step "shop.b" happened: ConnectionError',
        {
            "resolve done": "stopped: done done not_started",
            "resolve not-done": "stopped: done not_done not_started",
            "settle": "stopped: done unknown not_started",
            "retry": COMPLETED,
            "abandon": "abandoned: done unknown not_started",
        },
    ),
    "resolved": Stop(
        "order",
        {"b": "raise"},
        'resolved step "shop.b" as not done',
        {
            "retry": COMPLETED,
            "cancel": "compensated: compensated not_done not_started",
            "resolve done": "stopped: done done not_started",
            "abandon": "abandoned: done not_done not_started",
        },
        ["resolve --as not-done"],
    ),
    "pending cancel": Stop(
        "order",
        {"b": "raise"},
        "A cancel is pending",
        {
            "resolve done": "compensated: compensated compensated not_started",
            "resolve not-done": "compensated: compensated not_done not_started",
            "settle": "stopped: done unknown not_started",
            "retry": "compensated: compensated compensated not_started",
            "abandon": "abandoned: done unknown not_started",
        },
        ["cancel"],
    ),
    "failed": Stop(
        "careful",
        {"t": "fail"},
        'Step "shop.t" failed (card: declined)',
        {
            "retry": COMPLETED,
            "cancel": "compensated: compensated failed not_started",
            "abandon": "abandoned: done failed not_started",
        },
    ),
    "error": Stop(
        "careful",
        {"t": "raise"},
        "with no effect (ConnectionError",
        {
            "retry": COMPLETED,
            "cancel": "compensated: compensated not_done not_started",
            "abandon": "abandoned: done not_done not_started",
        },
    ),
    "failed after the pivot": Stop(
        "pivoted",
        {"c": "fail"},
        'cannot roll back, because step "shop.b" is done',
        {"retry": COMPLETED, "abandon": "abandoned: done done failed"},
    ),
    "compensation failed": Stop(
        "order",
        {"b": "fail", "-a": "fail"},
        'The compensation of step "shop.a" failed',
        {
            "retry": "compensated: compensated failed not_started",
            "abandon": "abandoned: compensation_failed failed not_started",
        },
    ),
    "compensation unknown": Stop(
        "order",
        {"b": "fail", "-a": "raise"},
        'whether the compensation of step "shop.a" happened',
        {
            "resolve done": "stopped: compensated failed not_started",
            "resolve not-done": "stopped: compensation_failed failed not_started",
            "settle": "stopped: compensation_unknown failed not_started",
            "retry": "compensated: compensated failed not_started",
            "abandon": "abandoned: compensation_unknown failed not_started",
        },
    ),
    "definition error": Stop(
        "order",
        {"build": "raise"},
        "KeyError: 'sku'",
        {
            "retry": COMPLETED,
            "cancel": "compensated: compensated not_started not_started",
            "abandon": "abandoned: done not_started not_started",
        },
    ),
}


def state(run):
    return f"{run['status']}: {' '.join(step['status'] for step in run['steps'])}"


def name_of(command):
    return f"resolve {command[command.index('--as') + 1]}" if "--as" in command else command[0]


@pytest.mark.parametrize("stop", STOPS.values(), ids=STOPS)
def test_each_command_that_show_prints_moves_the_run(site, stop):
    ids = {move: site.begin(stop.saga, stop.do) for move in stop.moves}
    for move, id in ids.items():
        site.until(id, "stopped")
        for first in stop.first:
            if first == "mend":
                site.mend(id)
                site.until(id, lambda run: run["steps"][1]["status"] != "sent")
            else:
                assert site.cli(*first.split(), id).code == 0
        output = site.cli("show", id).stdout
        commands = {name_of(command): command for command in printed_commands(output)}
        assert stop.says in output
        assert list(commands) == list(stop.moves)

        command = ['{"text": "found"}' if word == RESULT else word for word in commands[move]]
        if move == "retry":
            site.mend(id)
        acted = site.cli(*command, "--why", "a reason", "--by", "ann")
        assert acted.code == 0, acted.stderr
        run = site.until(id, lambda run, move=move: state(run) == stop.moves[move])
        assert (command[0], "a reason", "ann") in [(e["event"], e["text"], e["by"]) for e in run["history"]]
        site.mend(id)


@pytest.mark.parametrize("id", ["-x", "--json", 'it\'s a "run" $HOME; `id` *', "caf\u00e9 \u202e\u2028'"])
def test_printed_commands_work_for_any_id_and_carry_the_namespace(site, id):
    site.begin("careful", {"t": "fail"}, id=id)
    site.until(id, "stopped")
    site.mend(id)
    elsewhere = {"SAGAFLOW_NAMESPACE": "elsewhere"}
    retry, *_ = printed_commands(site.cli("show", "--namespace", site.namespace, "--", id, env=elsewhere).stdout)
    assert site.cli(*retry, env=elsewhere).code == 0
    site.until(id, "completed")


def test_settle_and_resolve_lead_from_silence_to_the_end_and_a_contradiction_is_flagged(site):
    id = site.begin("hasty", {"b": "hang"})
    site.until(id, "stopped")
    assert_refusal(site.cli("resolve", id, "--as", "not-done"), Exit.REFUSED, "Settle it first")

    settled = site.cli("settle", id, "--wait", 20)
    assert "The participant answered for shop.b: unknown" in settled.stdout
    assert f"in the service that it calls: {site.calls(id)[1][2]}" in settled.stdout
    assert_refusal(site.cli("resolve", id, "--as", "done", "--result", "{}"), Exit.INVALID, "text: Field required")

    resolved = site.cli("resolve", id, "--as", "done", "--result", '{"text": "found"}')
    assert "is stopped" in resolved.stdout
    assert site.cli(*printed_commands(resolved.stdout)[0]).code == 0
    assert site.until(id, "completed")["results"]["shop.b"] == {"text": "found"}
    assert site.handlers(id) == "a b c"

    site.mend(id)
    site.until(id, lambda run: run["flags"])
    assert site.cli("show", id).stdout.splitlines()[1].startswith('FLAGGED: step "shop.b" answered with another')
    assert next(line for line in site.cli("list").stdout.splitlines() if id in line).endswith("FLAGGED")


def test_a_settle_that_nobody_answers_says_so_and_abandon_lists_the_effects(site):
    id = site.begin("unheard")
    site.until(id, "stopped")
    settled = site.cli("settle", id, "--wait", 0.1)
    assert_refusal(settled, Exit.TIMEOUT, "has not answered")
    assert 'For participant "away" to say what became of step "away.x"' in settled.stdout

    advice = site.cli("abandon", id, "--json").json()["advice"]
    assert advice["stands"] == [{"step": "shop.a", "key": site.calls(id)[0][2]}]
    assert [effect["step"] for effect in advice["may_stand"]] == ["away.x"]
    output = site.cli("show", id).stdout
    assert "away.x  may stand" in output
    assert printed_commands(output) == []


def test_a_command_for_an_earlier_stop_is_refused(site):
    id = site.begin("careful", {"t": "fail"})
    site.until(id, "stopped")
    retry, *_ = printed_commands(site.cli("show", id).stdout)
    assert site.cli(*retry).code == 0
    site.until(id, lambda run: run["stops"] == 2)
    assert_refusal(site.cli(*retry), Exit.REFUSED, "has moved on since stop 1")
    site.mend(id)
    assert site.run("retry", id, "--json").json()["id"] == id
    site.until(id, "completed")
    assert_refusal(site.cli("retry", id), Exit.REFUSED, "final")
    assert_refusal(site.cli("cancel", id), Exit.REFUSED, "the run is completed")


def test_a_moving_run_can_be_cancelled_but_not_retried(site):
    id = site.begin("order", {"b": "hang"})
    site.until_called(id, "b")
    assert_refusal(site.cli("retry", id), Exit.REFUSED, "not stopped")
    cancelled = site.cli("cancel", id, "--wait", 0)
    assert cancelled.code == 0
    assert "A cancel is pending" in cancelled.stdout
    assert f"sagaflow show {id}" in cancelled.stdout
    site.mend(id)
    site.until(id, "compensated")
    assert site.handlers(id) == "a b -b -a"


def test_a_cancel_after_the_pivot_is_refused(site):
    id = site.begin("pivoted", {"c": "fail"})
    site.until(id, "stopped")
    refused = site.cli("cancel", id, "--json")
    assert_refusal(refused, Exit.REFUSED, 'step "shop.b" is done and cannot be undone')
    assert refused.json()["cancel"] == "refused"


def test_a_cancel_is_refused_when_the_pivot_in_flight_proves_done(site):
    id = site.begin("pivoted", {"b": "hang"})
    site.until_called(id, "b")
    cancel = site.start("cancel", id, "--wait", 30)
    site.until(id, lambda run: run["cancel"] == "requested")
    site.mend(id)
    cancel.wait()
    assert_refusal(cancel, Exit.REFUSED, 'step "shop.b" is done')
    site.until(id, "completed")


def test_retry_corrects_the_input_of_a_step_and_show_has_both(site):
    id = site.begin("careful", {"t": "fail"})
    site.until(id, "stopped")
    assert "--input" in site.cli("show", id).stdout
    assert_refusal(site.cli("retry", id, "--input", '{"txet": "new"}'), Exit.INVALID, "Did you mean text?")
    assert_refusal(site.cli("retry", id, "--input", "null"), Exit.INVALID, "whole input")
    assert_refusal(site.cli("retry", "--status", "stopped", "--input", "{}"), Exit.INVALID, "one run")
    assert_refusal(site.cli("retry", id, "--input", "{}", "--step", "shop.a"), Exit.REFUSED, 'It is at "shop.t"')
    assert site.cli("retry", id, "--input", '{"text": "new"}', "--step", "shop.t").code == 0
    run = site.until(id, "completed")
    assert (run["results"]["shop.t"], run["inputs"]["shop.t"]["text"]) == ({"text": "new"}, "new")
    assert [input["do"] for input in run["replaced_inputs"]["shop.t"]] == [{"t": "fail"}]
    assert 'shop.t: {"do": {"t": "fail"}' in site.cli("show", id).stdout
