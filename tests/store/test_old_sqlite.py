"""An SQLite that lacks what sagaflow's statements use."""

import sqlite3

import pytest

from sagaflow import App, ConfigurationError, running
from tests.site import Shop, saga


async def test_sqlite_that_is_too_old_is_refused_before_a_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    app = App(sagas=[saga()], participants=[Shop().participant])
    with pytest.raises(ConfigurationError, match=r"SQLite 3.34.1.* need 3.35"):
        async with running(app, database_url=f"sqlite:///{tmp_path}/old.db"):
            pass
    assert not (tmp_path / "old.db").exists()
