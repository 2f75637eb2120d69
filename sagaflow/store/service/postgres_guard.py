"""On PostgreSQL, the guard also keeps what a handler sets from sagaflow's statements and the connection's next user.

The connection is the service's own. Most sessions can simply be reset just before the commit. But a reset would undo
what the service or its library sets up on connecting, and PostgreSQL cannot list custom settings in order to restore
them. It would also come before `before_commit` listeners, which need the handler's settings. In those cases the
handler's statements are watched, and a connection that they may have changed is closed.
"""

import re
from collections.abc import Sequence

from sagaflow.store import faults
from sagaflow.store.database import Escaped, ReadOnly
from sagaflow.store.postgres.watchdog import Watch
from sagaflow.store.service.guards import Guard
from sagaflow.store.service.tables import Tables
from sagaflow.store.sql.statements import statement
from sagaflow.store.sql.transactions import begin_script

_TAKES_LOCK = re.compile(r"advisory_lock", re.IGNORECASE)
_CHANGES_SESSION = re.compile(
    r"advisory_lock|\bWITH\s+HOLD\b"
    r"|(^|;|\*/|--.*\n)\s*(RESET|LISTEN|SET(?!\s+(LOCAL|CONSTRAINTS|TRANSACTION)\b))\s"
    r"|\bset_config\s*\((?!([^()]|\([^()]*\))*,\s*true\s*\))"
    r"|\b(CREATE|INTO)\s+TEMP(ORARY)?\b(?![^;]*\bON\s+COMMIT\s+DROP)",
    re.IGNORECASE,
)
_NO_CURSOR = "34000"
_SAVE_ROLE = "SELECT set_config('sagaflow.{}_role', current_setting('role'), true);"
_TAKE_ROLE = "SELECT set_config('role', current_setting('sagaflow.{}_role'), true);"
_RESET = """
DO $reset$ DECLARE
    durability text := current_setting('synchronous_commit');
    idle text := current_setting('idle_in_transaction_session_timeout');
BEGIN
    EXECUTE $session${}$session$;
    -- The transaction is not over, so it keeps the settings that govern its end.
    SET LOCAL lock_timeout = '10s';
    PERFORM set_config('synchronous_commit', durability, true);
    PERFORM set_config('idle_in_transaction_session_timeout', idle, true);
END $reset$;"""


class PostgresGuard(Guard):
    """Each of its methods takes at most one round trip."""

    def __init__(self, tables: Tables, watch: Watch, *, may_reset: bool) -> None:
        super().__init__(tables, watch)
        self._may_reset = may_reset
        self._is_ours = False

    def begin(self, busy: Sequence[int]) -> None:
        self._run(begin_script(self._watch.mark, busy), "" if self._may_reset else _SAVE_ROLE.format("engine"))

    def see(self, sql: str) -> None:
        # A reset leaves advisory locks alone, since they must be held until the commit.
        if not self._is_ours and (_TAKES_LOCK if self._may_reset else _CHANGES_SESSION).search(sql):
            self.is_spoilt = True

    def end_handler(self) -> None:
        guard, end = "CLOSE sagaflow_guard;", statement("postgres", "end_handler+check_writable")
        try:
            if self._may_reset:
                self._run(guard, end, _RESET.format(statement("postgres", "reset_session")))
            else:
                self._run(guard, _SAVE_ROLE.format("handler"), end, _TAKE_ROLE.format("engine"))
        except Exception as error:
            if (code := faults.sqlstate(error)) == _NO_CURSOR:
                raise Escaped from None
            if code == ReadOnly.SQLSTATE:
                raise ReadOnly from None
            raise

    def before_listeners(self) -> None:
        if not self._may_reset:
            self._run(_TAKE_ROLE.format("handler"))

    def snapshots(self) -> tuple[bool, bool]:
        return not self._tables.sql("SHOW transaction_isolation")[0][0].startswith("read"), True

    def _run(self, *parts: str) -> None:
        self._is_ours = True
        try:
            self._tables.script("\n".join(parts))
        finally:
            self._is_ours = False
