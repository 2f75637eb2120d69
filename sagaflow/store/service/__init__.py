"""A service's own database, reached through the service's own library. `sagaflow.django` and `.sqlalchemy` build on it.

On PostgreSQL only a handler's transaction goes through the library, and the rest through `store.postgres`. On any
other database all of it does, by the few operations of `tables.Tables`.
"""
