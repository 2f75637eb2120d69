"""A private PostgreSQL cluster."""

import os
import secrets
import signal
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sagaflow.servers.errors import ServersUnavailable
from sagaflow.servers.guard import Guard
from sagaflow.servers.ports import LOOPBACK
from sagaflow.servers.process import Process, clean_environment


class Postgres:
    """A PostgreSQL server. It keeps its port and its data across `stop`, `kill` and `start`."""

    def __init__(self, prefix: Path, folder: Path, ports: Iterator[int], guard: Guard) -> None:
        self.port = next(ports)
        password = secrets.token_hex(16)
        self.url = f"postgresql://sagaflow:{password}@{LOOPBACK}:{self.port}/postgres"

        folder.mkdir(mode=0o700)
        (folder / "password").write_text(password)
        log = folder.with_suffix(".log")
        log.touch(mode=0o600)
        account = _unprivileged_account() if os.geteuid() == 0 else None
        if account:
            _require_reachable(prefix, "SAGAFLOW_CACHE_DIR", account)
            _require_reachable(folder.parent, "TMPDIR", account)
            os.chown(folder / "password", *account)
            os.chown(folder, *account)

        self._server = Process(
            title="PostgreSQL",
            command=[
                prefix / "bin/postgres",
                *("-D", "data"),
                f"--port={self.port}",
                f"--listen_addresses={LOOPBACK}",
                "--unix_socket_directories=",
                "--max_connections=300",
            ],
            env=clean_environment(prefix, folder),
            folder=folder,
            log=log,
            guard=guard,
            # SIGQUIT has the same effect as a crash on the data and the clients. SIGKILL would also leak shared
            # memory and orphan the backends, which have their own process groups.
            kill_signal=signal.SIGQUIT,
            account=account,
        )
        initdb = [
            str(prefix / "bin/initdb"),
            "--pgdata=data",
            "--username=sagaflow",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",  # This affects only initdb. The server itself runs with fsync on.
        ]
        replace(self._server, command=initdb).run()
        # By default, the user sagaflow would make its own tables in the schema of that name.
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write("search_path = 'public'\n")

    def start(self) -> None:
        """Start the server unless it is running, and return once it accepts connections."""
        self._server.launch()
        self._server.wait_until(lambda: "ready to accept connections" in self._server.output())

    def stop(self) -> None:
        """Disconnect the clients and shut down cleanly."""
        self._server.end(signal.SIGINT)

    def kill(self) -> None:
        """Abort every server process with no checkpoint, so that the next start runs crash recovery."""
        self._server.kill()


def _unprivileged_account() -> tuple[int, int]:
    import pwd  # Imported here so that this module loads on Windows, where the launcher raises a clearer error.

    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise ServersUnavailable(
            'PostgreSQL refuses to run as root, and there is no user "nobody" to run it as.\n'
            "Create that user, or run this as an ordinary user."
        ) from None
    return nobody.pw_uid, nobody.pw_gid


def _require_reachable(folder: Path, variable: str, account: tuple[int, int]) -> None:
    user, group = account
    for step in (folder, *folder.parents):
        status = step.stat()
        may_enter = 0o100 if status.st_uid == user else 0o010 if status.st_gid == group else 0o001
        if not status.st_mode & may_enter:
            raise ServersUnavailable(
                f'PostgreSQL refuses to run as root, so it runs as "nobody", who cannot enter {step}.\n'
                f"Set {variable} to a folder that every user can reach, or run this as an ordinary user."
            )
