"""A second participant, and a tap on what processes publish."""

from sagaflow import Participant, Step
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Command, Reply
from tests.core.driver import packs_of
from tests.site import Order, Receipt, until

X = Step("depot.x", Order, Receipt)


def depot_for(shop):
    """Step x is the depot's, and shares the shop's hooks and lists."""
    depot = Participant("depot")

    @depot.action(X)
    async def action(cmd, ctx):
        return await shop._run("x", cmd, ctx) or Receipt(n=cmd.n, text=cmd.text)

    @depot.compensation(X)
    async def compensation(cmd, result, ctx):
        await shop._run("-x", cmd, ctx)

    return depot


class Tap:
    """Give it to `site.run` as `prepare`. It sees what is published, and loses the envelopes that `loses` matches."""

    def __init__(self, loses=None):
        self.loses = loses
        self.lost = []
        self.messages = []
        """Each as the list of its envelopes."""

    def __call__(self, environment):
        publish = environment.transport.publish

        async def tapped(route, body, *headers, **options):
            kept = []
            for envelope in wire.decode(body):
                (self.lost if self.loses and self.loses(envelope) else kept).append(envelope)
            for packed in packs_of(map(wire.encode, kept)):
                await publish(route, packed, *headers, **options)
                self.messages.append(kept)

        environment.transport.publish = tapped

    def sent(self, matches):
        return [envelope for message in self.messages for envelope in message if matches(envelope)]


def runs_step(step):
    """Matches a command that would run the step."""
    return lambda e: isinstance(e, Command) and (e.step, e.direction) == (step.name, "do") and not (e.settle or e.hold)


def is_chained_reply(envelope):
    return isinstance(envelope, Reply) and envelope.chained


def is_progress(envelope):
    """Matches what a chain tells the orchestrator after the start."""
    return is_chained_reply(envelope) and envelope.outcome != "skipped"


async def deliver(site, envelope):
    await site.publish(site.topology.route(envelope), wire.encode(envelope))


async def recorded(handle, condition):
    """Wait until the orchestrator's record of the run meets the condition."""

    async def met():
        run = await handle.status()
        return run if condition(run) else None

    return await until(met)


async def takeovers(site, id):
    return [note.step for note in await site.history(id) if note.event == "taken_over"]
