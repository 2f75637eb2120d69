"""Helpers for asyncio that know nothing of sagas: owned tasks, batches, and waiting for a server."""
