"""All that a worker does for choreographed runs. The rules behind it are in `core.choreography`."""

import secrets
from collections.abc import Iterable

from sagaflow.core.choreography import hops, starts
from sagaflow.core.definition.app import App
from sagaflow.core.engine import rules
from sagaflow.core.engine.rules import TransitionResult
from sagaflow.core.inbox import Decision, Record
from sagaflow.core.protocol.errors import Conflict
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Command, Envelope, Pace, Reply, Start
from sagaflow.process.environment import Resources
from sagaflow.process.error_reports import log_code_errors
from sagaflow.process.refusals import Refusals
from sagaflow.process.triggers import defer_start
from sagaflow.store.inbox import Records, Write
from sagaflow.transport.publisher import Publisher, publish_unstored

PACE_EVERY = 10.0
"""How often a neighbour is told again whether a step is quick."""


class Choreographer:
    hold = staticmethod(hops.hold)

    def __init__(self, app: App, resources: Resources, records: Records, publisher: Publisher) -> None:
        self._app = app
        self._resources = resources
        self._records = records
        self._publisher = publisher
        sagas = [name for name in app.sagas if starts.first_participant(app.sagas, name) in app.participants]
        self.refusals = Refusals(resources, publisher, sagas)
        self._address: str | None = None
        self._paces_sent: dict[tuple[str, str, str], bool] = {}
        self._pace_period = 0.0

    def open_address(self) -> str | None:
        """Choose the name under which neighbours can send this worker their pace, if it has any neighbours."""
        steps = [step for saga in self._app.all_sagas() if saga.plan.choreographed for step in saga.plan.steps]
        if any(step.contract.partition(".")[0] in self._app.participants for step in steps):
            self._address = secrets.token_hex(8)
        return self._address

    @staticmethod
    def hops_in(records: Iterable[Record], contract: str) -> list[Reply]:
        return [hops.carrier(record.hop, contract) for record in records if record.hop]

    def why_defer(self, command: Command) -> str | None:
        return hops.missing_version(self._app.sagas, command)

    def add_hop(self, before: Record, decision: Decision, now: float) -> Decision:
        decision, errors = hops.add_hop(self._app.sagas, before, decision, now)
        log_code_errors(self._resources.log, errors)
        return decision

    def complete(self, command: Command, reply: Reply, messages: list[Envelope]) -> list[Envelope]:
        """Attach the hop to the next command, and add what the starter and the sending neighbour are to be told."""
        if reply.hop:
            messages = hops.with_hop(reply.hop, messages, command.watcher, self._address)
        return [*messages, *self._pace(command.sender, reply)] if command.sender else messages

    def _pace(self, sender: str, reply: Reply) -> list[Pace]:
        if (period := self._resources.clock() // PACE_EVERY) != self._pace_period:
            self._pace_period, self._paces_sent = period, {}
        if self._paces_sent.get(key := (sender, reply.contract, reply.direction)) == reply.quick:
            return []
        self._paces_sent[key] = reply.quick
        return [Pace(client=sender, contract=reply.contract, direction=reply.direction, quick=reply.quick)]

    async def start(self, start: Start) -> None:
        """Record a run as its first participant, and send its first command. When it returns, the start can be acked.

        It waits for the confirms. That holds up only the saga's own starts, which have a queue to themselves.
        """
        if start.told:
            return await self.refusals.take_receipts([start])
        try:
            result = await self._record(start)
        except Conflict as error:
            rules.refuse(result := TransitionResult(None), start, error, starts.FIRST_PARTICIPANT)
        except Exception as error:
            self._resources.log.exception("inbox record cannot be read or written", run_id=start.id, saga=start.saga)
            reason = f"its inbox record cannot be read or written: {describe(error)}"
            result = TransitionResult(None, rejected=[(start, reason)])
        if start in result.messages:
            await defer_start(start, self._resources.log)
        if result.refusals:
            await self.refusals.answer(result.refusals)
        await publish_unstored(self._publisher, result.messages, result.rejected)

    async def _record(self, start: Start) -> TransitionResult:
        resources, sagas = self._resources, self._app.sagas
        key = starts.start_key(resources.namespace, start.id)
        record, result = starts.record_start(sagas, start, now := resources.clock(), resources.mint())
        is_new = record is not None and (await self._records.write([Write(key, "start", record, now)]))[0]
        if is_new:
            log_code_errors(resources.log, result.errors)
        else:
            ((record, _),) = await self._records.read([key])
        if record and record.hop:
            messages = starts.answer_start(sagas, record, start, self._address, repeat=not is_new)
            return TransitionResult(None, messages=messages)
        return result
