"""A FastAPI and SQLAlchemy service that starts a saga in its transaction. docs/integration.md shows how to run it."""
