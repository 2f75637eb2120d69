import asyncio
import os
import pty
import shlex
import signal
from urllib.parse import quote, urlsplit

import aio_pika
import psutil

from chaos.proxy import Proxy
from sagaflow import Client
from sagaflow.process.exit_codes import Exit
from sagaflow.servers.ports import is_listening
from tests.cli.support import APP, Deployment, has_ended, with_login
from tests.conftest import execute
from tests.processes import wait_for


def start_worker(site, *options, **streams):
    """With an orchestrator, which starts meanwhile."""
    orchestrator, worker = site.start("orchestrator", APP), site.start("worker", APP, *options, **streams)
    orchestrator.ready()
    return worker


def dead_letters(site):
    async def count():
        async with await aio_pika.connect(site.env["SAGAFLOW_BROKER_URL"]) as connection:
            queue = await (await connection.channel()).declare_queue(f"{site.namespace}.dead", passive=True)
            return queue.declaration_result.message_count

    return asyncio.run(count())


def start_with_a_backlog(site, handler, *options, env=None):
    """A worker that has been sent three commands in one pack, and has room to run one. Its run comes first."""

    async def start_together():
        async with Client(site.env["SAGAFLOW_BROKER_URL"], namespace=site.namespace) as client:
            await (await client.start(handler, {})).wait(30)  # A step is packed once it has proved quick.
            starts = [client.start(handler, {"do": {handler: "hang"}}) for _ in range(3)]
            return [handle.id for handle in await asyncio.gather(*starts)]

    worker = start_worker(site, "--concurrency", 1, *options, env=env).ready()
    ids = asyncio.run(start_together())
    running = wait_for(lambda: next(filter(site.calls, ids), None))
    return worker, sorted(ids, key=lambda id: id != running)


def assert_completed_in_one_attempt(site, ids):
    for id in ids:
        assert {step["attempts"] for step in site.until(id, "completed")["steps"]} == {1}
    assert dead_letters(site) == 0


def test_sigterm_lets_running_work_finish_and_leaves_the_rest(own):
    site = own
    worker, ids = start_with_a_backlog(site, "b")
    worker.signal(signal.SIGTERM)
    worker.logged("draining")
    for id in ids:
        site.mend(id)
    assert worker.wait() == 0
    site.until(ids[0], "completed")
    assert [site.handlers(id) for id in ids] == ["b", "", ""]

    site.start("worker", APP)
    assert_completed_in_one_attempt(site, ids)
    assert [site.handlers(id) for id in ids] == ["b"] * 3


def test_sigterm_exits_cleanly_when_a_thread_outlasts_the_grace_period(own):
    site = own
    worker, ids = start_with_a_backlog(site, "s", "--grace", 0.2, env={"LEASE": "1.5"})
    assert worker.stop() == 0
    assert "after the grace period" in worker.stderr
    assert "Traceback" not in worker.stderr

    for id in ids:
        site.mend(id)
    site.start("worker", APP)
    assert_completed_in_one_attempt(site, ids)
    first, again = site.calls(ids[0])
    assert first == again


def test_a_second_signal_forces_even_a_blocked_event_loop(own):
    site = own
    worker = start_worker(site).ready()
    site.until_called(site.begin("order", {"a": "block the loop"}), "a")
    worker.signal(signal.SIGINT)
    worker.signal(signal.SIGTERM)
    assert worker.wait(10) == Exit.INTERRUPTED
    assert "forced" in worker.stderr


def test_a_signal_during_start_up_exits_cleanly(own, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import asyncio, logging\n"
        "from sagaflow import App, Participant\n"
        "async def lifespan():\n"
        "    logging.info('opening')\n"
        "    yield await asyncio.Event().wait()\n"
        "app = App(participants=[Participant('slow', lifespan=lifespan)])\n"
    )
    worker = own.start("worker", "slow:app", cwd=tmp_path)
    worker.logged("opening")
    assert worker.stop() == 0
    assert [line["event"] for line in worker.events()] == ["opening", "exiting"]


def test_a_child_that_dies_is_replaced_and_ctrl_c_drains_them_all(own):
    site = own
    parent = start_worker(
        site,
        "--processes",
        2,
        "--broker-url",
        site.env["SAGAFLOW_BROKER_URL"],
        env={"SAGAFLOW_BROKER_URL": ""},
    )
    [ready] = parent.logged("ready")
    assert "amqp" not in " ".join(psutil.Process(ready["processes"][0]).cmdline())
    os.kill(ready["processes"][0], signal.SIGKILL)
    children = [line["pid"] for line in parent.logged("process ready", 3)]

    id = site.begin("order", {"b": "hang"})
    site.until_called(id, "b")
    os.killpg(parent.pid, signal.SIGINT)
    parent.logged("draining", 2)
    site.mend(id)
    assert parent.wait() == 0
    assert all(map(has_ended, children))
    site.until(id, lambda run: run["steps"][1]["status"] == "done")


def test_children_end_when_their_parent_is_killed(own):
    parent = own.start("orchestrator", APP, "--processes", 2)
    [ready] = parent.logged("ready")
    parent.signal(signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, ready["processes"])))
    assert len(parent.events("draining")) == 2


def test_a_second_signal_to_the_parent_forces_its_children(own):
    site = own
    parent = start_worker(site, "--processes", 2)
    [ready] = parent.logged("ready")
    site.until_called(site.begin("order", {"a": "hang"}), "a")
    parent.signal(signal.SIGTERM)
    parent.logged("draining", 2)
    assert parent.stop() == Exit.INTERRUPTED
    wait_for(lambda: all(map(has_ended, ready["processes"])), timeout=5)


def test_logs_are_json_lines_with_no_password_and_no_local_variable(site):
    text = "see amqp://ann:s3cret@host/"
    id = site.begin("order", {"a": "log", "b": "raise"}, text=text)
    site.until(id, "stopped")
    [standard] = site.worker.logged("standard see amqp://ann:***@host/")
    assert (standard["level"], standard["logger"], standard["sku"]) == ("warning", "shop", "tea")
    [structured] = site.worker.events("structured")
    assert (structured["run_id"], structured["step"]) == (id, "shop.a")
    [raised] = [line for line in site.worker.events("handler raised") if line["run_id"] == id]
    assert "in behave" in raised["exception"]
    wait_for(lambda: id in [line["run_id"] for line in site.orchestrator.events("run stopped")])
    for process in (site.worker, site.orchestrator):
        assert all(line.startswith("{") for line in process.stderr.splitlines())
        assert "s3cret" not in process.stderr
        assert "in-a-local-variable" not in process.stderr


def test_on_a_terminal_logs_are_readable_and_users_text_is_escaped(own):
    site = own
    screen, terminal = pty.openpty()
    try:
        worker = start_worker(site, stderr=terminal, env={"NO_COLOR": "1"})
        site.until(site.begin("order", {"a": "log", "b": "raise"}, text="\x1b[2J"), "stopped")
        shown = ""
        while "ConnectionError: " not in shown or "] ready" not in shown:
            shown += os.read(screen, 65536).decode()
        assert worker.stop() == 0
    finally:
        os.close(screen)
        os.close(terminal)
    assert r"standard \x1b[2J" in shown
    assert "\x1b" not in shown


async def test_a_broker_outage_is_logged_once_and_without_tracebacks(own, broker_url):
    async with Proxy(broker_url) as proxy:
        worker = own.start("worker", APP, "--broker-url", proxy.url)
        await asyncio.to_thread(worker.ready)
        proxy.refusing = True
        proxy.cut()
        await asyncio.to_thread(worker.logged, "paused until the server is back")
        proxy.refusing = False
        assert await asyncio.to_thread(worker.stop) == 0
    assert "Traceback" not in worker.stderr
    assert [line for line in worker.events() if "logger" in line] == []


def test_escaped_passwords_connect_and_are_not_logged_even_at_debug_level(own_servers, tmp_path):
    password = "Zq1@#/?%Xy2"
    own_servers.rabbitmq.ctl("add_user", "odd", password)
    own_servers.rabbitmq.ctl("set_permissions", "odd", ".*", ".*", ".*")
    execute(own_servers.database_url, f"CREATE USER odd PASSWORD '{password}'")
    execute(own_servers.database_url, "CREATE DATABASE odd OWNER odd")
    database_url = urlsplit(own_servers.database_url)._replace(path="/odd").geturl()
    urls = [with_login(url, "odd", quote(password, safe="")) for url in (own_servers.broker_url, database_url)]
    with Deployment(tmp_path, *urls) as site:
        orchestrator = site.start("orchestrator", APP, "--log-level", "debug").ready()
        assert site.show(site.begin("order"))["status"] == "running"
        assert orchestrator.stop() == 0
    assert "Zq1" not in orchestrator.stderr


def test_servers_prints_urls_that_work_and_stops_on_sigterm(bare):
    servers = bare.start("servers")
    wait_for(lambda: "ready" in servers.stderr or servers.code is not None, 110)
    words = shlex.split(servers.stdout)
    assert words[::2] == ["export", "export"], servers.stderr
    urls = dict(word.split("=", 1) for word in words[1::2])
    assert bare.start("orchestrator", APP, env=urls).ready().stop() == 0
    assert servers.stop() == 0
    assert not any(is_listening(urlsplit(url).port) for url in urls.values())
