"""The stores of a backend that can run statements."""

from sagaflow.store.admin import AdminStore
from sagaflow.store.inbox import InboxStore
from sagaflow.store.outbox import OutboxStore
from sagaflow.store.runs import RunStore
from sagaflow.store.sql.admin import SqlAdminStore
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.outbox import SqlOutboxStore
from sagaflow.store.sql.runs import SqlRunStore
from sagaflow.store.sql.statements import SerialStatements


class SqlStores(SerialStatements):
    joins_writes = False

    def runs(self, namespace: str) -> RunStore:
        return SqlRunStore(self, namespace)

    def inbox(self, namespace: str) -> InboxStore:
        return SqlInboxStore(self, namespace)

    def outbox(self, namespace: str) -> OutboxStore:
        return SqlOutboxStore(self, namespace)

    def admin(self, namespace: str) -> AdminStore:
        return SqlAdminStore(self, namespace)
