"""A private MariaDB on loopback."""

import getpass
import secrets
import socket
import subprocess
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import pymysql

from tests.deploy.tools import find, run
from tests.processes import wait_for


def query(url, sql):
    url = urlsplit(url)
    login = {"user": url.username, "password": url.password, "database": url.path[1:] or None}
    with closing(pymysql.connect(host=url.hostname, port=url.port, autocommit=True, **login)) as connection:
        (cursor := connection.cursor()).execute(sql)
        return list(cursor.fetchall())


@contextmanager
def mariadb(folder):
    """Yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, password = free.getsockname()[1], secrets.token_hex(12)
    options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", "--innodb-log-file-size=16M"]
    run("mariadb-install-db", *options, "--skip-test-db")
    (folder / "init.sql").write_text(f"GRANT ALL ON *.* TO shop@'127.0.0.1' IDENTIFIED BY '{password}';\n")
    options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/s", f"--init-file={folder}/init.sql"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([find("mariadbd"), *options, "--skip-name-resolve"], stdout=log, stderr=log)
    url = f"mysql://shop:{password}@127.0.0.1:{port}"

    def answers():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(pymysql.OperationalError):
            return query(url, "SELECT 1")

    try:
        wait_for(answers)
        yield url
    finally:
        server.kill()
        server.wait()


def empty_database(server_url):
    query(server_url, f"CREATE DATABASE {(name := f'test_{secrets.token_hex(6)}')} CHARACTER SET utf8mb4")
    return f"{server_url}/{name}"
