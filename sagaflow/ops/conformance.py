"""Tests that a running participant follows the inbox rules, by sending it commands as an orchestrator would."""

import asyncio
import json
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from sagaflow.core.protocol import wire
from sagaflow.core.protocol.errors import NotFound
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.messages import Command, Reply
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.plan import Retry
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.settings import Settings
from sagaflow.transport.contract import Delivery, Transport
from sagaflow.transport.rabbitmq.broker import RabbitMQ
from sagaflow.transport.rabbitmq.link import Link
from sagaflow.transport.topology import Topology

SILENCE = 1.0
"""Seconds to keep watching for a forbidden reply, after the reply to a later command has arrived."""

RULES = {
    "runs": "A new command is run, and answered `done`",
    "repeat": "A repeated command gets the same reply",
    "later-round": "`done` is replayed in a later round",
    "settle-after": "A settle after the command replays `done`",
    "compensation": "A repeated compensation gets the same reply",
    "settle-before": "A settle before the command blocks it",
    "stale-round": "A command of an earlier round is dropped",
    "after-block": "A later round runs after a block",
    "replies": "Replies are valid, and come by the participant's own exchange",
}


@dataclass
class Finding:
    rule: str
    statement: str
    passed: bool | None = None
    """Whether the participant follows the rule, or None if the rule was not checked."""
    detail: str | None = "a rule that it builds on failed"


class _RuleViolation(Exception):
    """The participant did not keep the rule that is being checked."""


async def check(settings: Settings, contract: str, input: Json, *, compensate: bool, timeout: float) -> list[Finding]:
    """Check each rule and return the findings.

    This really executes the step twice, under a generated saga name. `timeout` is the seconds to wait for each
    reply.
    """
    topology, urls = Topology(settings.namespace), settings.brokers()
    transport = RabbitMQ(urls, topology.dead, "sagaflow conformance")
    suite = _ConformanceTest(transport, topology, contract, input, timeout)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(transport.close)
        await transport.open()
        # Require a consumer on both queues. Otherwise the test commands would stay queued, and run unexpectedly
        # when the participant next starts.
        for urgent in (False, True):
            queue = topology.commands(contract, urgent).queue
            if (depth := await transport.depth(queue)) is None or depth.consumers == 0:
                raise NotFound(
                    f'Nothing consumes the queue "{queue}", so step "{contract}" cannot be tested. '
                    "Start its participant, and check the step's name and the namespace."
                )
        stack.push_async_callback(_delete, Link(urls, "sagaflow conformance"), suite.route.queue)
        consumer = await transport.consume([suite.route], suite.receive, prefetch=1000)
        # Callbacks run in reverse order. The consumer is cancelled first, or it would declare the deleted queue
        # again.
        stack.push_async_callback(consumer.cancel)
        return await suite.run(compensate)


async def _delete(link: Link, queue: str) -> None:
    try:
        channel = await link.channel()
        with link.faults():
            await channel.queue_delete(queue)
    finally:
        await link.close()


class _ConformanceTest:
    def __init__(self, transport: Transport, topology: Topology, contract: str, input: Json, timeout: float) -> None:
        self._transport = transport
        self._topology = topology
        self._contract = contract
        self._input = input
        self._timeout = timeout
        self._saga = f"conformance-{secrets.token_hex(6)}"
        self.route = topology.replies(self._saga, contract)
        self._findings = {rule: Finding(rule, statement) for rule, statement in RULES.items()}
        self._replies: dict[tuple[str, Direction], list[Reply]] = defaultdict(list)
        self._faults: list[str] = []
        self._arrival = asyncio.Event()
        self._unanswered: list[Command] = []

    def receive(self, delivery: Delivery) -> None:
        """Collect the replies in a delivery. No ack is needed, because the queue is deleted after the test."""
        if delivery.exchange != self.route.exchange:
            self._faults.append(
                f'a reply came by exchange "{delivery.exchange}", so an orchestrator would refuse it. '
                f'Publish it to "{self.route.exchange}"'
            )
        for item in wire.decode(delivery.body):
            if isinstance(item, wire.Unreadable):
                self._faults.append(f"a reply is unreadable: {item.reason}")
            elif not isinstance(item, Reply):
                self._faults.append(f'an envelope of type "{item.type}" came in place of a reply')
            else:
                names = (item.saga, item.id, item.contract, item.step)
                if names != (self._saga, item.uid, self._contract, self._contract) or item.chained:
                    self._faults.append(f"a reply names {names}. Repeat the command's saga, id, contract and step")
                self._replies[item.uid, item.direction].append(item)
        self._arrival.set()

    async def run(self, compensate: bool) -> list[Finding]:
        if not compensate:
            self._findings["compensation"].detail = "add --compensate if the step has a compensation"
        await self._command_first(compensate)
        await self._settle_first(compensate)
        # Settle each unanswered command, because the participant might otherwise keep retrying it forever.
        for command in self._unanswered[:]:
            with suppress(_RuleViolation):
                await self._ask(replace(command, settle=True), SILENCE)
        if self._faults or any(self._replies.values()):
            self._record("replies", self._faults[0] if self._faults else None)
        else:
            self._record("replies", f'none came. Publish them to "{self.route.exchange}", with their `saga` as the key')
        return list(self._findings.values())

    async def _command_first(self, compensate: bool) -> None:
        command = self._command(1)
        if done := await self._check("runs", lambda: self._expect(command, Outcome.DONE)):
            await self._check("repeat", lambda: self._replay(command, done))
            await self._check("later-round", lambda: self._replay(replace(command, round=2), done))
            await self._check("settle-after", lambda: self._replay(replace(command, round=2, settle=True), done))
            if compensate:
                await self._check("compensation", lambda: self._undo(command, done))

    async def _settle_first(self, compensate: bool) -> None:
        command = self._command(2)
        if not await self._check("settle-before", lambda: self._block(command)):
            return
        if not await self._check("stale-round", lambda: self._stale(command)):
            return
        # Accept `failed` too, because it also proves that the handler ran. The first run may have used up a
        # resource, such as stock, that the input needs.
        later = replace(command, round=3)
        ran = await self._check("after-block", lambda: self._expect(later, Outcome.DONE, Outcome.FAILED))
        if ran and ran.outcome is Outcome.DONE and compensate and self._findings["compensation"].passed:
            await self._check("compensation", lambda: self._undo(command, ran))

    async def _check(self, rule: str, test: Callable[[], Awaitable[Reply]]) -> Reply | None:
        try:
            reply = await test()
        except _RuleViolation as violation:
            self._record(rule, str(violation))
            return None
        self._record(rule, None)
        return reply

    def _record(self, rule: str, fault: str | None) -> None:
        self._findings[rule] = Finding(rule, RULES[rule], fault is None, fault and clip(fault))

    async def _block(self, command: Command) -> Reply:
        await self._expect(replace(command, settle=True), Outcome.BLOCKED)
        return await self._expect(command, Outcome.BLOCKED)

    async def _stale(self, blocked: Command) -> Reply:
        replies = self._replies[blocked.uid, blocked.direction]
        seen = len(replies)
        await self._send(replace(blocked, round=blocked.round - 1))
        # This command follows the stale one through the same queue, so its reply shows that the stale one was
        # delivered.
        last = await self._expect(blocked, Outcome.BLOCKED)
        await asyncio.sleep(SILENCE)
        for reply in replies[seen:]:
            if (reply.round, reply.outcome) != (blocked.round, Outcome.BLOCKED):
                raise _RuleViolation(
                    f"round {blocked.round} was blocked, yet an earlier one was answered {_show(reply)}"
                )
        return last

    async def _undo(self, action: Command, done: Reply) -> Reply:
        command = replace(action, direction=Direction.UNDO, round=1, result=done.result, action_key=done.key)
        return await self._replay(command, await self._expect(command, Outcome.DONE))

    async def _replay(self, command: Command, first: Reply) -> Reply:
        reply = await self._ask(command, self._timeout)
        if any(getattr(reply, field) != getattr(first, field) for field in ("outcome", "round", "result", "key")):
            raise _RuleViolation(
                f"it answered {_show(first)}, and then {_show(reply)}. Send the stored reply, unchanged"
            )
        return reply

    async def _expect(self, command: Command, *outcomes: Outcome) -> Reply:
        reply = await self._ask(command, self._timeout)
        if reply.outcome not in outcomes or reply.round != command.round:
            raise _RuleViolation(f"{_name(command)} was answered {_show(reply)}, and not {outcomes[0]} in that round")
        return reply

    async def _ask(self, command: Command, timeout: float) -> Reply:
        """Send the command, and return the next reply that an orchestrator would accept as its outcome."""
        replies = self._replies[command.uid, command.direction]
        seen = len(replies)
        await self._send(command)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    for reply in replies[seen:]:
                        counts = reply.round >= command.round or reply.outcome is Outcome.DONE
                        if counts and reply.outcome not in (Outcome.ALIVE, Outcome.RETRYING):
                            return reply
                    self._arrival.clear()
                    await self._arrival.wait()
        if not command.settle:
            self._unanswered.append(command)
        heard = f"Its last reply was {_show(replies[-1])}" if replies[seen:] else "If it is slow, raise --timeout"
        raise _RuleViolation(f"{_name(command)} got no outcome within {timeout:g} s. {heard}")

    async def _send(self, command: Command) -> None:
        await self._transport.publish(self._topology.route(command), wire.encode(command), declare=False)

    def _command(self, round: int) -> Command:
        """Build the command that runs the step's action for a new run."""
        uid = f"{self._saga}-{secrets.token_hex(4)}"
        return Command(
            saga=self._saga,
            id=uid,
            uid=uid,
            contract=self._contract,
            step=self._contract,
            direction=Direction.DO,
            round=round,
            sent_at=time.time(),
            deadline=self._timeout,
            retry=Retry(attempts=1).policy,
            input=self._input,
        )


def _name(command: Command) -> str:
    kind = "settle" if command.settle else "command" if command.direction is Direction.DO else "compensation"
    return f"the {kind} of round {command.round}"


def _show(reply: Reply) -> str:
    details = {"result": reply.result, "key": reply.key, "code": reply.code, "message": reply.message}
    shown = ", ".join(f"{name} {json.dumps(value)[:300]}" for name, value in details.items() if value is not None)
    return f"{reply.outcome} in round {reply.round}" + (f" ({shown})" if shown else "")
