"""An app whose process sends itself SIGKILL just after the commit that DIE_AFTER counts."""

import os
import signal

from sagaflow import App
from sagaflow.core.engine import transition
from sagaflow.core.inbox import leases
from sagaflow.store.postgres.transaction import PostgresTransaction
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.runs import SqlRunStore
from tests.site import Shop, always, saga

order = saga()
shop = Shop(transactional=bool(os.environ.get("TRANSACTIONAL")))
shop.on["c"] = always()
app = App(sagas=[order], participants=[shop.participant])
commits = []


def count(owner, name, is_commit):
    original = getattr(owner, name)

    async def counted(self, *arguments):
        result = await original(self, *arguments)
        commits.extend([name] if is_commit(self) and (commits or name == "save") else [])
        if len(commits) == int(os.environ["DIE_AFTER"]):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, counted)


if "DIE_AFTER" in os.environ:
    leases.LEASE = transition.FIRST_RESEND = 0.5
    count(SqlRunStore, "save", lambda store: True)
    count(SqlInboxStore, "write", lambda store: hasattr(store._statements, "serial"))
    count(PostgresTransaction, "commit", lambda transaction: True)
