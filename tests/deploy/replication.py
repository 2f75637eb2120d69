"""A PostgreSQL primary and a streaming standby, both of the test's own.

with primary_and_standby() as (primary, standby):
    primary.stop()
    standby.promote()
"""

from contextlib import contextmanager

from chaos.postgres import private_postgres, standby_of


@contextmanager
def primary_and_standby():
    with private_postgres() as primary, standby_of(primary) as standby:
        yield primary, standby
