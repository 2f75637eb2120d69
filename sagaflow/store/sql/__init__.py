"""The store's operations, written once for the databases that keep their statements in .sql files."""
