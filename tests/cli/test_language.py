"""`signal`, `check`, `diagram`, and what `show` says of locks, children and waits."""

from tests.cli.support import assert_refusal

APP = "tests.cli.language_app:app"


def test_show_leads_from_a_waiting_run_to_the_signal_that_frees_it_and_check_guards_the_deploy(own):
    own.start("dev", APP).ready()
    for id in ("first", "second"):
        assert own.cli("start", "claim", "--id", id, "--input", "{}").code == 0
    assert '"desk" is held by first. Runs ahead of this one: 1.' in own.cli("show", "second").stdout
    child = own.until("first", lambda run: run["children"])["children"]["review"]
    assert f"sagaflow show {child}" in own.cli("show", "first").stdout
    own.until("second", "pending")
    assert f"sagaflow signal {child} approval --value" in own.cli("show", child).stdout

    def check(release):
        return own.run("check", APP, env={"NEXT_RELEASE": release})

    assert_refusal(check("edited"), 3, "its steps have changed", "in use by 2 runs")
    assert_refusal(check("replaced"), 3, "the app lacks it, and 2 runs")
    assert "keep it" in check("added").stdout

    assert_refusal(own.cli("signal", child, "aproval"), 2, 'no signal "aproval". It has: approval')
    assert_refusal(own.cli("signal", child, "approval", "--value", '{"ok": "maybe"}'), 2, "does not fit Approval")
    assert own.cli("signal", child, "approval", "--value", '{"ok": true}').code == 0
    own.until("first", "completed")
    own.until("second", lambda run: run["children"])
    assert own.cli("cancel", "second").code == 0
    own.until("second", "compensated")
    finished = check("added")
    assert finished.code == 0 and "can be deleted" in finished.stdout


def test_diagram_is_mermaid_with_branches_that_part_and_join(bare):
    lines = [line.strip() for line in bare.cli("diagram", APP, "claim").stdout.splitlines()]
    assert lines == [
        "flowchart TD",
        'start(["claim v1<br/>takes locks"])',
        's0[["review<br/>child"]]',
        's0 -.-> s0u("undo review")',
        's1["desk.book<br/>kept"]',
        "start --> s0 & s1",
        's0 & s1 --> finish(["completed"])',
    ]
    assert_refusal(bare.cli("diagram", APP, "clam"), 5, "It has: claim, review")
