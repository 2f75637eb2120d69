"""One participant, on each library and each kind of database."""

import asyncio
import secrets
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import django as framework
import psycopg
import pymysql
import pytest
from django.conf import settings
from django.db import connections, transaction
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from sagaflow import Participant
from sagaflow.django import django
from sagaflow.sqlalchemy import sqlalchemy
from tests import mariadb
from tests.site import A, B, Receipt

KINDS = [
    *(f"{library}-{server}" for server in ("postgresql", "mariadb") for library in ("django", "session", "async")),
    "django-sqlite",
]
_DRIVERS = {
    "session": {"postgresql": "psycopg", "mysql": "pymysql"},
    "async": {"postgresql": "asyncpg", "mysql": "aiomysql"},
}


def cases(kinds):
    """`make test` has no MariaDB, and has tests of its own for SQLAlchemy on PostgreSQL."""
    quick = ("django-postgresql", "django-sqlite")
    return [pytest.param(kind, marks=[] if kind in quick else [pytest.mark.slow]) for kind in kinds]


def only(*words):
    return pytest.mark.parametrize("kind", cases(kind for kind in KINDS if any(word in kind for word in words)))


def django_alias(url, **more):
    """Add a database to Django's settings, and return its alias."""
    if not settings.configured:
        pymysql.install_as_MySQLdb()
        settings.configure(DATABASES={"default": {}})
        framework.setup()
    parts = urlsplit(url)
    given = {"NAME": parts.path[1:], "USER": parts.username or "", "PASSWORD": parts.password or ""}
    given |= {"HOST": parts.hostname or "", "PORT": parts.port or "", "CONN_MAX_AGE": None, **more}
    given["ENGINE"] = "django.db.backends." + parts.scheme.replace("sqlite", "sqlite3")
    connections.settings[alias := secrets.token_hex(4)] = connections.configure_settings({"default": given})["default"]
    return alias


class Tx:
    """A handler's transaction, with blocking methods that are the same for every library."""

    def __init__(self, raw, ctx=None):
        self.raw, self.ctx, self.is_django = raw, ctx, hasattr(raw, "vendor")

    def __call__(self, sql):
        if self.is_django:
            with self.raw.cursor() as cursor:
                cursor.execute(sql)
        else:
            self.raw.execute(text(sql))

    def savepoint(self):
        return transaction.atomic(self.raw.alias) if self.is_django else self.raw.begin_nested()


class Service:
    def __init__(self, site, library, url):
        self.site, self.library, self.url, self.vendor = site, library, url, urlsplit(url).scheme
        self.calls, self.django_settings = [], {}

    def adapter(self, url=None):
        if self.library == "django":
            self.alias = django_alias(url or self.url, **self.django_settings)
            return django(self.alias)
        address = make_url(url or self.url).set(drivername=f"{self.vendor}+{_DRIVERS[self.library][self.vendor]}")
        if self.library == "async":
            self.site.stack.push_async_callback((engine := create_async_engine(address)).dispose)
            self.sessions = async_sessionmaker(engine)
        else:
            self.site.stack.callback((engine := create_engine(address)).dispose)
            self.sessions = sessionmaker(engine)
        return sqlalchemy(self.sessions)

    def shop(self, url=None, isolation=None, **hooks):
        """Each handler of steps a and b adds a row, and then calls its hook with a `Tx`."""
        shop = Participant("shop", db=self.adapter(url))

        def handler(what):
            def work(raw, ctx):
                self.calls.append(what)
                (tx := Tx(raw, ctx))(f"INSERT INTO effects VALUES ('{ctx.run_id}', '{what}')")
                return hooks.get(what, lambda tx: None)(tx) or Receipt(n=1)

            async def awaited(cmd, *rest):
                return await rest[-1].tx.run_sync(work, rest[-1])

            return awaited if shop.db.is_async else lambda cmd, *rest: work(rest[-1].tx, rest[-1])

        for step, what in ((A, "a"), (B, "b")):
            shop.action(step, transactional=True, isolation=isolation)(handler(what))
            shop.compensation(step, transactional=True)(handler(f"-{what}"))
        return shop

    async def query(self, sql):
        def work():
            if self.vendor == "mysql":
                return mariadb.query(self.url, sql)
            if self.vendor == "sqlite":
                connection = sqlite3.connect(urlsplit(self.url).path[1:], isolation_level=None)
            else:
                connection = psycopg.connect(self.url, autocommit=True)
            with closing(connection):
                return cursor.fetchall() if (cursor := connection.execute(sql)).description else []

        return await asyncio.to_thread(work)

    async def effects(self):
        return sorted(what for (what,) in await self.query("SELECT what FROM effects"))

    def table(self, name):
        return f"sagaflow.{name}" if self.vendor == "postgresql" else f"sagaflow_{name}"

    @contextmanager
    def blocking_transaction(self):
        """As a web request has it."""
        if self.library == "django":
            with closing(connections[self.alias]) as connection, transaction.atomic(self.alias):
                yield connection
        else:
            with self.sessions.begin() as session:
                yield session
