"""Keeping what a handler sets on its connection from sagaflow's statements, and from the pool's next user.

The pool is the service's own. Most of its sessions can simply be reset just before the commit. But a reset would undo
what a `connect` listener has set up, and PostgreSQL cannot list custom settings in order to restore them. It would also
come before `before_commit` listeners, which need the handler's settings. Where there is such a listener, the handler's
statements are watched, and a connection that they may have changed is closed.
"""

import re

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from sagaflow.store.sql.statements import statement

_TAKES_LOCK = re.compile(r"advisory_lock", re.IGNORECASE)
_CHANGES_SESSION = re.compile(
    r"advisory_lock|\bWITH\s+HOLD\b"
    r"|(^|;|\*/|--.*\n)\s*(RESET|LISTEN|SET(?!\s+(LOCAL|CONSTRAINTS|TRANSACTION)\b))\s"
    r"|\bset_config\s*\((?!([^()]|\([^()]*\))*,\s*true\s*\))"
    r"|\b(CREATE|INTO)\s+TEMP(ORARY)?\b(?![^;]*\bON\s+COMMIT\s+DROP)",
    re.IGNORECASE,
)
_STATE = "sagaflow_session_state"
_OURS = "DO $sagaflow$"
_HARMLESS = ("sqlalchemy.", "sagaflow.")
"""The packages whose listeners need no setting."""
_SAVE_ROLE = "PERFORM set_config('sagaflow.{}_role', current_setting('role'), true);"
_TAKE_ROLE = "PERFORM set_config('role', current_setting('sagaflow.{}_role'), true);"
_RESET = """
DECLARE
    durability text := current_setting('synchronous_commit');
    idle text := current_setting('idle_in_transaction_session_timeout');
BEGIN
    {}
    -- The transaction is not over, so it keeps the settings that govern its end.
    SET LOCAL lock_timeout = '10s';
    PERFORM set_config('synchronous_commit', durability, true);
    PERFORM set_config('idle_in_transaction_session_timeout', idle, true);
END;"""


class SessionState:
    """Each of its methods takes at most one round trip."""

    def __init__(self, session: Session, link: Connection) -> None:
        self.is_spoilt = False
        """Whether the connection must be closed when the transaction has ended."""
        self._link = link
        listeners = [*link.engine.pool.dispatch.connect, *session.dispatch.before_commit]
        self._may_reset = all(str(getattr(one, "__module__", "")).startswith(_HARMLESS) for one in listeners)

    def begin(self, script: str) -> None:
        self._execute(_dynamic(script), "" if self._may_reset else _SAVE_ROLE.format("engine"))
        self._link.execution_options(**{_STATE: self})

    def end_handler(self) -> None:
        guard, end = _dynamic("CLOSE sagaflow_guard"), statement("postgres", "end_handler")
        check = statement("postgres", "check_writable")
        if self._may_reset:
            self._execute(guard, end, check, _RESET.format(_dynamic(statement("postgres", "reset_session"))))
        else:
            self._execute(guard, _SAVE_ROLE.format("handler"), end, check, _TAKE_ROLE.format("engine"))

    def before_commit(self) -> None:
        if not self._may_reset:
            self._execute(_TAKE_ROLE.format("handler"))

    def watch(self, sql: str) -> None:
        # A reset leaves advisory locks alone, since they must be held until the commit.
        if not sql.startswith(_OURS) and (_TAKES_LOCK if self._may_reset else _CHANGES_SESSION).search(sql):
            self.is_spoilt = True

    def _execute(self, *parts: str) -> None:
        """Some drivers take only one statement at a time, so the parts go in a block of PL/pgSQL."""
        self._link.exec_driver_sql(f"{_OURS} BEGIN {' '.join(parts)} END $sagaflow$")


def on_statement(link: Connection, _cursor: object, sql: str, *_: object) -> None:
    """An engine's listener for `before_cursor_execute`."""
    if state := link.get_execution_options().get(_STATE):
        state.watch(sql)


def _dynamic(script: str) -> str:
    """PL/pgSQL has its own meaning for SELECT, DECLARE and CLOSE."""
    return f"EXECUTE $script${script}$script$;"
