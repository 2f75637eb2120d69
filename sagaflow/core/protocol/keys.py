"""Idempotency keys. They are computed from the run and the step, so every worker and attempt gets the same key."""

from hashlib import sha256


def record_key(uid: str, step: str, direction: str) -> str:
    """Return the key of the inbox record for one run, step and direction (do or undo)."""
    return f"{uid}/{step}/{direction}"


def idempotency_key(record: str, failed_round: int) -> str:
    """A version 8 UUID that changes only when a round ends in a definite `Failed`."""
    h = sha256(f"{record}/{failed_round}".encode()).hexdigest()
    return f"{h[:8]}-{h[8:12]}-8{h[13:16]}-8{h[17:20]}-{h[20:32]}"


def child_id(parent_id: str, uid: str, step: str, failed_round: int) -> str:
    """Return a readable id for a child run.

    The id ends with part of the step's idempotency key, so retrying a step whose child has rolled back starts a new
    child run.
    """
    return f"{parent_id[:100]}/{step[:80]}/{idempotency_key(record_key(uid, step, 'do'), failed_round)[-12:]}"
