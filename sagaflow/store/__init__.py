"""Runs and inboxes in a database. `runs` and `inbox` are written once, over the `database` contract."""
