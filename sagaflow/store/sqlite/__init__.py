"""The store on SQLite, for embedded mode and tests."""
