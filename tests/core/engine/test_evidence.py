"""A run's record goes back to an earlier state, while its participants' inboxes keep everything."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sagaflow import Step
from sagaflow.core.engine import rules
from sagaflow.core.inbox import Verdict
from sagaflow.core.protocol.messages import Command, key_of
from sagaflow.core.protocol.status import FINAL, Direction, Outcome
from sagaflow.ops.advice import advise
from sagaflow.worker.inquiries import evidence_in
from tests.core.driver import (
    Driver,
    Order,
    Receipt,
    approval,
    blank,
    charge,
    email,
    lines,
    reserve,
    ship,
    three_steps,
    with_pivot,
)


class Story(Driver):
    """Its participants answer every command. `effects` is what they have really done."""

    def __init__(self, saga=None, *, failing=()):
        self.effects, self.failing, self.taken, self.backups = [], set(failing), 0, [(None, [])]
        super().__init__(saga, transactional=True)

    def apply(self, *events):
        sent = super().apply(*events)
        self.backups.append((self.run, list(self.entries)))
        return sent

    def work_once(self):
        if self.taken == len(self.commands):
            return False
        command, self.taken = self.commands[self.taken], self.taken + 1
        inbox = self.inboxes[key_of(command)]
        decision = inbox.receive(command)
        if decision.claim:
            what = ("-" if command.direction is Direction.UNDO else "") + command.step.removeprefix("shop.")
            self.effects += [] if what in self.failing else [what]
            decision = inbox.finish(decision.claim, Verdict.FAILED if what in self.failing else Verdict.DONE)
        if decision.reply:
            self.apply(decision.reply)
        return True

    def work_all(self):
        while self.work_once():
            pass
        return self

    def back_up(self):
        return len(self.backups) - 1

    def restore(self, backup):
        """Commands that were still queued are fenced."""
        (self.run, entries), self.taken, self.uid = self.backups[backup], len(self.commands), "uid2"
        self.entries, self.now = list(entries), self.now + 1
        self.eras = {"order": self.now}
        del self.backups[backup + 1 :]
        for key, inbox in list(self.inboxes.items()):
            if found := evidence_in(key, replace(inbox.record, saga="order", run_id="o1")):
                self.apply(*found)
        self.apply(rules.Wake())

    @property
    def code(self):
        return self.run.head.failure and self.run.head.failure.code

    @property
    def stands(self):
        return [what for what in self.effects if what[0] != "-" and f"-{what}" not in self.effects]


def approved():
    return blank().step(reserve).wait(approval, require=lambda verdict: verdict.ok).step(charge).step(ship)


def test_record_that_lacks_nothing_is_left_alone():
    story = Story().work_all()
    revision = story.run.revision
    story.restore(story.back_up())
    assert (story.state, story.run.revision, story.run.head.flags) == ("completed", revision, ())


def test_record_that_is_behind_stops_with_the_evidence_and_catches_up_with_no_second_effect():
    story = Story()
    backup = story.back_up()
    story.work_all().restore(backup)
    assert (story.state, story.code) == ("stopped: unknown", "rewound")
    advice = advise(story.run)
    assert 'step "shop.charge" was answered done, step "shop.ship" was answered done' in advice.why[1]
    assert [effect.step for effect in advice.stands] == ["shop.charge", "shop.ship"]

    story.act("retry")
    assert (story.work_all().state, story.effects) == ("completed", ["reserve", "charge", "ship"])


def test_cancel_of_a_record_that_is_behind_undoes_the_steps_that_it_lacked():
    story = Story()
    backup = story.back_up()
    story.work_all().restore(backup)
    story.act("cancel")
    assert story.work_all().state == "compensated"
    assert story.effects == ["reserve", "charge", "ship", "-ship", "-charge", "-reserve"]


def test_cancel_is_refused_if_the_lost_history_passed_the_point_of_no_return():
    story = Story(blank().step(reserve).step(charge).step(email))
    backup = story.back_up()
    story.work_all().restore(backup)
    story.act("cancel")
    assert (story.work_all().state, story.report.cancel, len(story.stands)) == ("completed", "refused", 3)


def test_run_that_had_rolled_back_does_so_again_whatever_it_is_told_now():
    story = Story(approved()).work_all()
    backup = story.back_up()
    story.signal(False)
    story.work_all().restore(backup)
    story.signal(True)
    story.act("retry")
    assert (story.work_all().state, story.effects) == ("compensated", ["reserve", "-reserve"])


def test_lost_signal_stops_the_run_until_it_is_sent_the_same_way_again():
    story = Story(approved()).work_all()
    backup = story.back_up()
    story.signal(True)
    story.work_all().restore(backup)

    story.act("retry")
    assert story.code == "diverged" and 'signal "approval" had come and is lost' in story.report.failure.message
    story.signal(False)
    story.act("retry")
    assert story.work_all().code == "diverged" and "is now failed" in story.report.failure.message
    story.signal(True)
    story.act("retry")
    assert (story.work_all().state, story.effects) == ("completed", ["reserve", "charge", "ship"])


def test_sleep_that_had_ended_is_not_slept_again():
    story = Story(blank().step(reserve).sleep(3600).step(charge))
    backup = story.back_up()
    story.work_all().wait(3601)
    story.work_all().restore(backup)
    story.act("retry")
    assert story.work_all().state == "completed"


def test_step_that_had_failed_is_not_run_again_and_one_that_had_been_retried_keeps_its_round():
    story = Story(three_steps(on_failure="stop"), failing=["charge"])
    backups = [story.back_up(), story.work_all().back_up()]
    story.failing = {"ship"}
    story.act("retry")
    story.work_all()
    story.failing = set()
    for backup in reversed(backups):
        story.restore(backup)
        story.act("retry")
        assert (story.work_all().state, story.effects) == ("stopped: failed", ["reserve", "charge"])


@pytest.mark.parametrize("then", [True, False], ids=["now skipped", "now wanted"])
def test_run_that_would_now_go_another_way_stops_and_runs_nothing(then):
    wanted = [then]
    story = Story(blank().step(reserve).step(charge, when=lambda run: wanted[0]).step(ship))
    backup = story.back_up()
    effects = list(story.work_all().effects)
    story.restore(backup)
    wanted[0] = not then
    story.act("retry")
    assert (story.work_all().code, story.report.failure.step, story.effects) == ("diverged", "shop.charge", effects)


def test_lost_run_is_recorded_again_and_its_repeated_start_has_no_second_effect():
    story = Story().work_all()
    story.restore(0)
    assert (story.state, story.code, story.run.origin.uid) == ("stopped: unknown", "lost", "uid1")
    assert len(advise(story.run).stands) == 3
    assert "Repeat its start" in story.act("retry").message

    story.start(labels={"shop": "north"})
    assert (story.code, story.run.origin.labels) == ("rewound", {"shop": "north"})
    story.act("retry")
    assert (story.work_all().state, story.effects) == ("completed", ["reserve", "charge", "ship"])


def test_abandoning_a_lost_run_lists_what_it_did():
    story = Story().work_all()
    story.restore(0)
    story.act("abandon")
    assert 'step "shop.ship" was answered done' in story.notes[-1].text
    assert story.start(client="web")[-1].run.status == "abandoned" and len(story.work_all().effects) == 3


def test_late_evidence_of_a_compensation_does_not_roll_a_run_back_past_its_pivot():
    story = Story(with_pivot(), failing=["charge"])
    undone, story = story.work_all().inboxes, Story(with_pivot())
    story.work_once(), story.work_once()
    story.inboxes["uid1/shop.reserve/undo"] = undone["uid1/shop.reserve/undo"]
    story.restore(story.back_up())
    story.act("retry")
    assert story.work_all().code == "diverged" and "-charge" not in story.effects


def test_evidence_that_comes_after_the_run_has_ended_otherwise_flags_it():
    completed, compensated = Story().work_all(), Story(failing=["reserve"]).work_all()
    undone = Story(failing=["ship"]).work_all()
    for story in (completed, compensated):
        other = undone if story is completed else completed
        story.inboxes = other.inboxes
        story.restore(story.back_up())
        assert "before the database went back" in story.run.head.flags[0]


def test_commands_of_an_earlier_era_are_repeated_with_a_whole_deadline():
    driver = Driver()
    driver.now += 500
    result = rules.apply(driver.definitions, driver.run, [rules.Wake()], driver.now, "", eras={"order": driver.now - 1})
    assert {(type(message), message.era) for message in result.messages} == {(Command, driver.now - 1)}
    assert result.run.head.flights["shop.reserve"].deadline_at >= driver.now + 60


pack = Step("shop.pack", Order, Receipt)
SAGAS = [
    three_steps(),
    three_steps(on_failure="stop"),
    approved(),
    blank().each(reserve, lines(4), concurrency=2).step(charge).step(ship),
    blank().step(reserve, parallel="both").step(pack, parallel="both").pivot(charge).step(ship, keep="it is last"),
    blank().step(reserve).step(pack, on_failure="continue").sleep(5).step(charge).step(ship),
]
STEPS = ["reserve", "reserve[1]", "pack", "charge", "ship", "-reserve", "-charge"]
MOVES = st.lists(
    st.sampled_from(["work"] * 6 + ["cancel", "retry", "retry", "yes", "no", "time", "mend", "start"])
    | st.integers(0, 40),
    max_size=40,
)


@settings(max_examples=300)
@given(st.sampled_from(SAGAS), st.sets(st.sampled_from(STEPS), max_size=2), MOVES)
def test_no_order_of_decisions_and_restores_doubles_an_effect_or_gives_a_false_ending(saga, failing, moves):
    story = Story(saga, failing=failing)
    for move in [*moves, *["start", "mend", "yes", "retry", "time", "all"] * 4]:
        if isinstance(move, int):
            story.restore(move % len(story.backups))
        elif move == "start" or story.run is None:
            story.uid = "uid1"  # With no evidence there was no effect, and the test's inboxes are blank.
            story.start()
        elif move in ("work", "all"):
            story.work_once() if move == "work" else story.work_all()
        elif move in ("yes", "no"):
            story.signal(move == "yes")
        elif move == "time":
            story.wait(11)
        elif move == "mend":
            story.failing = set()
        else:
            story.act(move)

        assert len(story.effects) == len(set(story.effects))
        if story.run and story.run.head.status in FINAL:
            assert not story.run.head.flags
            done = [name for (name, _), call in story.run.calls.items() if call.outcome is Outcome.DONE]
            wanted = [name.removeprefix("shop.") for name in done if name.startswith("shop.")]
            assert sorted(story.stands) == (sorted(wanted) if story.state == "completed" else [])
    assert story.run.head.status in FINAL, story.report
