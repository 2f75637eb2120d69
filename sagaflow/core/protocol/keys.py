"""Idempotency keys. They are derived, so that every worker, and every attempt, arrives at the same one."""

from hashlib import sha256


def record_key(uid: str, step: str, direction: str) -> str:
    """Names the one inbox record of a run, step and direction."""
    return f"{uid}/{step}/{direction}"


def idempotency_key(record: str, failed_round: int) -> str:
    """A version 8 UUID that changes only when a round ends in a definite `Failed`."""
    h = sha256(f"{record}/{failed_round}".encode()).hexdigest()
    return f"{h[:8]}-{h[8:12]}-8{h[13:16]}-8{h[17:20]}-{h[20:32]}"


def child_id(parent_id: str, uid: str, step: str, failed_round: int) -> str:
    """Readable, and as unique as an idempotency key: a child that has rolled back is followed by a new one."""
    return f"{parent_id[:100]}/{step[:80]}/{idempotency_key(record_key(uid, step, 'do'), failed_round)[-12:]}"
