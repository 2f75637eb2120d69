"""Asking participants what they have done lately, a page at a time, and giving their evidence to the runs.

How far each answer has got is stored with the era, so any orchestrator can take the next page.
"""

from functools import partial

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.protocol.evidence import INQUIRY_UID, Findings, Inquiry
from sagaflow.core.protocol.messages import Command, Reply
from sagaflow.core.protocol.plan import Retry
from sagaflow.core.protocol.status import Direction
from sagaflow.orchestrator.pipeline import Pipeline
from sagaflow.process.environment import Resources
from sagaflow.store.eras import Era, EraStore, Question
from sagaflow.transport.publisher import Publisher

FIRST_REMINDER = 2.0
LONGEST_REMINDER = 600.0
"""Between these, a participant is asked again after half the time that the era has lasted."""


class Inquiries:
    def __init__(self, resources: Resources, store: EraStore, pipeline: Pipeline, publisher: Publisher) -> None:
        self._resources = resources
        self._store = store
        self._pipeline = pipeline
        self._publisher = publisher

    async def ask_those_due(self, era: Era) -> None:
        if era.rewind and (due := [c for c, question in era.rewind.questions.items() if self._is_due(question)]):
            await self._store_and_ask(era, due)

    def _is_due(self, question: Question) -> bool:
        return question.state == "open" and question.ask_at <= self._resources.clock()

    async def take(self, reply: Reply) -> None:
        """Evidence is true whichever inquiry it answers. Only the answer to the latest moves that inquiry on."""
        # A participant that does not know inquiries has answered the settle that carried it.
        findings = reply.findings or Findings([], incomplete=True)
        is_behind = bool(findings.evidence) and await self._pipeline.take_evidence(findings.evidence)
        while not await retry_while_unavailable(partial(self._move_on, reply, findings, is_behind=is_behind)):
            pass

    async def _move_on(self, reply: Reply, findings: Findings, *, is_behind: bool) -> bool:
        """Return False if the write lost."""
        era = (await self._store.read()).get(reply.saga)
        if not (era and era.rewind) or era.ended_by or reply.uid != _uid(era):
            return True
        question = era.rewind.questions.get(reply.contract)
        if not question or question.state != "open" or (reply.findings and findings.after != question.after):
            return True
        era.rewind.is_behind |= is_behind
        question.after, question.has_gaps = findings.next, question.has_gaps or findings.incomplete
        if findings.next is None:
            question.state = "incomplete" if question.has_gaps else "answered"
        if not await self._store_and_ask(era, [reply.contract] if findings.next else []):
            return False
        if question.state == "incomplete":
            self._resources.log.warning(
                "a participant cannot list all that it did lately", saga=era.subject, step=reply.contract
            )
        return True

    async def _store_and_ask(self, era: Era, contracts: list[str]) -> bool:
        assert era.rewind
        now, questions = self._resources.clock(), era.rewind.questions
        for contract in contracts:
            questions[contract].ask_at = now + min(max((now - era.began_at) / 2, FIRST_REMINDER), LONGEST_REMINDER)
        era.revision += 1
        if is_stored := await self._store.update(era):
            self._publisher.try_send(
                _command(era, contract, Inquiry(era.rewind.since, questions[contract].after), now)
                for contract in contracts
            )
        return is_stored


def _uid(era: Era) -> str:
    return f"{INQUIRY_UID}{era.began_at:.6f}"


def _command(era: Era, contract: str, inquiry: Inquiry, now: float) -> Command:
    """It is a settle, so that it needs no queue or right of its own, and does no harm where it is not understood."""
    return Command(
        saga=era.subject,
        id=_uid(era),
        uid=_uid(era),
        contract=contract,
        step=contract,
        direction=Direction.DO,
        round=1,
        settle=True,
        sent_at=now,
        deadline=LONGEST_REMINDER,
        retry=Retry().policy,
        era=era.began_at,
        inquiry=inquiry,
    )
