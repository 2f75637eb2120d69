"""One database and one set of queues, on which processes of either version can be started and watched."""

import asyncio
import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import aio_pika
import psycopg

from tests.processes import Processes, wait_for

PATIENCE = 120


def request(saga, id, input=None, *then, by_name=False, timeout=PATIENCE):
    """A request for programs/caller.py. Each of `then` is the name of a method of the handle, with its arguments."""
    return {"saga": saga, "id": id, "input": input, "then": then, "by_name": by_name, "timeout": timeout}


class Deployment:
    """With no URLs it is embedded, in an SQLite file."""

    def __init__(self, folder, namespace, broker_url="", database_url=""):
        # Python imports from the current folder first, so the processes must not run in the checkout.
        self.folder = shutil.copytree(Path(__file__).parent / "programs", folder / "shop")
        self.file = None if broker_url else folder / "shop.db"
        self.namespace, self.broker_url = namespace, broker_url
        self.database_url = database_url or f"sqlite:///{self.file}"
        self.processes = Processes(folder, broker_url, self.database_url, namespace, cwd=self.folder)
        self.servers = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.processes.__exit__(*error)

    def start(self, version, *arguments, **options):
        env = {"PYTHONPATH": version.python_path, "SHOP_VERSION": version.name}
        process = self.processes.start(*arguments, program=[version.python], env=env, **options)
        process.version = version
        return process

    def check_version(self, process):
        path = Path(process.logged("imported", timeout=PATIENCE)[0]["path"]).resolve()
        assert path.is_relative_to(process.version.home.resolve()), f"{process.version.name} code came from {path}"

    def serve(self, version, app, *roles):
        """Run an app of programs/shop.py in a process for each role, or in one `dev` if this is embedded."""
        commands = [("dev", "--no-dashboard", "--grace", 25)] if self.file else [(role,) for role in roles]
        started = [self.start(version, "-m", "sagaflow", *command, f"shop:{app}") for command in commands]
        self.servers += started
        for process in started:
            self.check_version(process)
            process.logged("ready", timeout=PATIENCE)
        return started

    def script(self, version, name, input):
        process = self.start(version, name, input=json.dumps(input))
        self.check_version(process)
        assert process.wait(2 * PATIENCE) == 0, process.stderr
        return process

    def call(self, version, *requests):
        """Have that version's client carry out the requests, and return the answers by run id."""
        answers = self.script(version, "caller.py", requests).json()
        return {request["id"]: answer for request, answer in zip(requests, answers, strict=True)}

    def commands(self, version, *commands):
        """Run commands of that version's command line in turn, and return the JSON of each."""
        process = self.script(version, "commands.py", [[*command, "--json"] for command in commands])
        for command, (code, output) in zip(commands, process.json(), strict=True):
            assert code == 0, f"{version.name} `sagaflow {' '.join(command)}` gave {code}\n{output}{process.stderr}"
        return [json.loads(output) for _, output in process.json()]

    def sql(self, query):
        """Tables are named as on PostgreSQL."""
        if self.file:
            with closing(sqlite3.connect(self.file, timeout=PATIENCE)) as connection:
                return connection.execute(query.replace("sagaflow.", "sagaflow_")).fetchall()
        with psycopg.connect(self.database_url) as connection:
            return connection.execute(query).fetchall()

    def states(self):
        """The status of each run, with the reason if it is stopped, or with its step if it is running."""
        return {
            id: f"{status}: {reason or step}" if status in ("stopped", "running") else status
            for id, status, reason, step in self.sql("SELECT id, status, reason, step FROM sagaflow.runs")
        }

    def depth(self, queue):
        """How many messages wait in a queue, which is named without its namespace."""
        name = f"{self.namespace}.{queue}"
        if self.file:
            return self.sql(f"SELECT count(*) FROM sagaflow.messages WHERE queue = '{name}'")[0][0]

        async def ask():
            async with await aio_pika.connect(self.broker_url) as connection:
                found = await (await connection.channel()).declare_queue(name, passive=True)
                return found.declaration_result.message_count

        # With a factory, the runner leaves pytest-asyncio's current loop in place.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(ask())

    def lines(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def calls(self, run=None, what=None):
        return [
            call for call in self.lines("calls.jsonl") if run in (None, call["run"]) and what in (None, call["what"])
        ]

    def effects(self):
        """How often each effect has happened, by run and name."""
        outside = [(line["run"], line["what"]) for line in self.lines("outside.jsonl")]
        return Counter([*self.sql("SELECT run, what FROM effects"), *outside])

    def wait_until_none(self, find_missing):
        """Wait until the function finds nothing amiss. If it still does in the end, say what."""

        def explain():
            logs = (process.stderr[-3000:] for process in self.servers if process.code != 0)
            return "\n".join([f"Waiting for {find_missing()}", *logs])

        wait_for(lambda: not find_missing(), PATIENCE, explain)

    def reach(self, states):
        def differences():
            found = self.states()
            return {id: (state, found.get(id)) for id, state in states.items() if found.get(id) != state}

        self.wait_until_none(differences)
