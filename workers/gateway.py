"""A stand-in for a payment provider's blocking SDK and its sandbox.

Like a real provider, it lives outside the shop's database and answers a repeated idempotency key with its first
answer. Its ledger is a SQLite file, which any number of threads and processes may share.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

PATH_VARIABLE = "SHOP_GATEWAY_PATH"
DEFAULT_PATH = ".sagaflow/gateway.db"
TIMEOUT = 60.0

# The sandbox's test tokens. It accepts every other token.
DECLINED_CARD = "card_declined"
CLOSED_BANK = "bank_closed"
SILENT_BANK = "bank_silent"
"""The account is opened, but the first answer never arrives."""


class Entry(NamedTuple):
    key: str
    kind: Literal["charge", "refund", "account", "void"]
    reference: str = ""
    """The caller's own name for what this is about."""
    cents: int = 0
    refusal: str | None = None
    refunds: str | None = None
    """The key of the charge that a refund returns."""


class Declined(Exception):
    """The gateway's final answer for a key: nothing has happened under it, and nothing ever will."""


class Gateway:
    def __init__(self, path: str | Path) -> None:
        """`path` may be ":memory:", for a ledger that only this object sees."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._db = sqlite3.connect(path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False)
        with self._transaction():
            self._db.execute(
                """CREATE TABLE IF NOT EXISTS ledger (
                    key       text PRIMARY KEY,
                    kind      text NOT NULL,
                    reference text NOT NULL,
                    cents     integer NOT NULL,
                    refusal   text,
                    refunds   text UNIQUE
                )"""
            )

    def charge(self, card: str, cents: int, *, reference: str, key: str) -> Entry:
        refusal = "the card was declined" if card == DECLINED_CARD else None
        with self._transaction():
            entry = self._record(Entry(key, "charge", reference, cents, refusal))
        return _answer(entry)

    def refund(self, charge: str, *, key: str) -> Entry:
        """Return the whole of the charge that was made under the key `charge`."""
        with self._transaction():
            paid = self._find("key = ? AND kind = 'charge' AND refusal IS NULL", charge)
            if paid and not self._find("refunds = ?", charge):
                entry = self._record(Entry(key, "refund", paid.reference, paid.cents, refunds=charge))
            else:
                entry = self._record(Entry(key, "refund", refusal="the charge does not exist, or is refunded already"))
        return _answer(entry)

    def open_account(self, bank: str, *, reference: str, key: str) -> Entry:
        refusal = "the bank account is closed" if bank == CLOSED_BANK else None
        with self._transaction():
            is_first = self._find("key = ?", key) is None
            entry = self._record(Entry(key, "account", reference, refusal=refusal))
        if bank == SILENT_BANK and is_first:
            self._closed.wait(TIMEOUT)
            raise TimeoutError("the gateway did not answer")
        return _answer(entry)

    def find_or_void(self, key: str) -> Entry:
        """What was done under the key. If nothing was, the key is voided, so a request still on its way is declined."""
        with self._transaction():
            entry = self._record(Entry(key, "void", refusal="the request was voided before it arrived"))
        return _answer(entry)

    def statement(self) -> list[Entry]:
        """Every charge, refund and account that went through, oldest first."""
        with self._transaction():
            return [
                Entry(*row) for row in self._db.execute("SELECT * FROM ledger WHERE refusal IS NULL ORDER BY rowid")
            ]

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")  # Other processes wait here, so a look-up holds until the commit.
            yield

    def _find(self, condition: str, value: str) -> Entry | None:
        row = self._db.execute(f"SELECT * FROM ledger WHERE {condition}", [value]).fetchone()
        return Entry(*row) if row else None

    def _record(self, entry: Entry) -> Entry:
        """The first entry under a key is the only one."""
        if first := self._find("key = ?", entry.key):
            return first
        self._db.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?)", entry)
        return entry


def _answer(entry: Entry) -> Entry:
    if entry.refusal:
        raise Declined(entry.refusal)
    return entry


def open_gateway(path: str | Path | None = None) -> closing[Gateway]:
    """For a `with` block. The ledger is at `path`, else at $SHOP_GATEWAY_PATH, else under the current folder."""
    return closing(Gateway(path or os.environ.get(PATH_VARIABLE) or DEFAULT_PATH))
