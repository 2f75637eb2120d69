"""Creates sagaflow's tables. Reversing it leaves them, since they may hold the only record of work in progress."""

from typing import Any

from django.db import migrations

from sagaflow.django.tables import OrmTables
from sagaflow.store.service.adapter import migrate


def create_tables(_apps: object, editor: Any) -> None:
    migrate(OrmTables(editor.connection))


class Migration(migrations.Migration):
    initial = True
    operations = (migrations.RunPython(create_tables, migrations.RunPython.noop),)
