"""Private RabbitMQ nodes, which share an Erlang port mapper (epmd) of their own."""

import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from sagaflow.servers.errors import ServersUnavailable, last_lines
from sagaflow.servers.guard import Guard
from sagaflow.servers.ports import LOOPBACK, is_listening
from sagaflow.servers.process import Process, clean_environment

File = str | os.PathLike[str]
TlsFiles = tuple[File, File, File]

# These flags apply to every Erlang VM, including rabbitmqctl and the short-lived one that a node runs at boot.
ERLANG_FLAGS = (
    "+sbwt none +sbwtdcpu none +sbwtdio none "  # Busy-waiting schedulers starve a small machine.
    "-start_epmd false "  # If Erlang started epmd, it would run as a daemon and never be stopped.
    "-kernel inet_dist_use_interface {127,0,0,1}"
)


class Cluster:
    """The state that the RabbitMQ nodes share: their names, credentials and port mapper."""

    def __init__(self, prefix: Path, folder: Path, ports: Iterator[int], guard: Guard, size: int) -> None:
        self.prefix, self.folder, self.ports, self.guard = prefix, folder, ports, guard
        self.names = [f"sagaflow{number}@localhost" for number in range(1, size + 1)]
        self.password, self.cookie, port = secrets.token_hex(16), secrets.token_hex(16), next(ports)
        self.env = {"ERL_EPMD_PORT": str(port)}
        self.epmd = Process(
            title="Erlang's port mapper",
            command=[prefix / "bin/epmd", "-address", LOOPBACK],
            env={**clean_environment(prefix, folder), **self.env},
            folder=folder,
            log=folder / "epmd.log",
            guard=guard,
            kill_signal=signal.SIGKILL,
        )
        self.epmd.launch()
        self.epmd.wait_until(lambda: is_listening(port))


class RabbitMQ:
    """One node. It keeps its ports and its data across `stop`, `kill` and `start`."""

    def __init__(self, cluster: Cluster, name: str, tls: TlsFiles | None) -> None:
        prefix, ports, password = cluster.prefix, cluster.ports, cluster.password
        folder = cluster.folder / name.partition("@")[0]
        self.name, self.port, self.log = name, next(ports), folder / "rabbitmq.log"
        self.url = f"amqp://sagaflow:{password}@{LOOPBACK}:{self.port}/"
        self.tls_url: str | None = None
        settings: dict[str, object] = {
            "listeners.tcp.default": f"{LOOPBACK}:{self.port}",
            "distribution.listener.interface": LOOPBACK,
            "default_user": "sagaflow",
            "default_pass": password,
            "log.console.use_colors": "off",
        }
        if len(cluster.names) > 1:
            settings["cluster_formation.peer_discovery_backend"] = "classic_config"
            settings |= {f"cluster_formation.classic_config.nodes.{n}": peer for n, peer in enumerate(cluster.names, 1)}
        if tls:
            tls_port = next(ports)
            self.tls_url = f"amqps://sagaflow:{password}@localhost:{tls_port}/"
            settings["listeners.ssl.default"] = f"{LOOPBACK}:{tls_port}"
            settings["ssl_options.verify"] = "verify_none"
            settings["ssl_options.fail_if_no_peer_cert"] = "false"
            for option, file in zip(("cacertfile", "certfile", "keyfile"), tls, strict=True):
                settings[f"ssl_options.{option}"] = Path(file).absolute()

        folder.mkdir(mode=0o700)
        (folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        (folder / "enabled_plugins").write_text("[].\n")
        (folder / ".erlang.cookie").write_text(cluster.cookie)
        (folder / ".erlang.cookie").chmod(0o400)

        self._scripts = prefix / "lib/rabbitmq/sbin"
        self._node = Process(
            title="RabbitMQ",
            command=[self._scripts / "rabbitmq-server", "-noinput"],
            env={
                **clean_environment(prefix, folder),
                "LANG": "C.UTF-8",
                "ERL_FLAGS": ERLANG_FLAGS,
                **cluster.env,
                "ERL_CRASH_DUMP_SECONDS": "0",
                # This makes the start script exec the Erlang VM, so that signals go to the broker and not to a shell.
                "RABBITMQ_ALLOW_INPUT": "true",
                "RABBITMQ_NODENAME": name,
                "RABBITMQ_DIST_PORT": str(next(ports)),
                "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
                "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
                "RABBITMQ_MNESIA_BASE": str(folder / "data"),
                "RABBITMQ_LOG_BASE": str(folder),
                "RABBITMQ_LOGS": "-",
            },
            folder=folder,
            log=self.log,
            guard=cluster.guard,
            kill_signal=signal.SIGKILL,
        )

    def launch(self) -> None:
        """Start the node without waiting for it. Call `start` to wait until it is ready."""
        self._node.launch()

    def start(self) -> None:
        """Start the broker unless it is running, and return once it accepts connections."""
        self.launch()
        self._node.wait_until(lambda: "Server startup complete" in self._node.output())

    def stop(self) -> None:
        """Close the clients' connections and shut down cleanly."""
        self._node.end(signal.SIGTERM)

    def kill(self) -> None:
        """End the broker with SIGKILL.

        RabbitMQ 4.2 may not recover a quorum queue that was declared less than a second earlier: it comes
        back without its messages, and consuming from it hangs.
        """
        self._node.kill()

    def ctl(self, *args: str) -> str:
        """Run `rabbitmqctl` against this node and return what it prints."""
        result = subprocess.run(
            [self._scripts / "rabbitmqctl", *args],
            env=self._node.env,
            cwd=self._node.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if result.returncode != 0:
            raise ServersUnavailable(
                f"`rabbitmqctl {' '.join(args[:1])}` exited with status {result.returncode}:\n"
                f"{last_lines(result.stdout + result.stderr)}\n"
                "Check its arguments, and that the broker is running."
            )
        return result.stdout
