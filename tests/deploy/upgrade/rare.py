"""Documents, in the released format, with the fields that the staged runs do not leave behind.

Some of these fields are set only for a moment. Together with the staged runs, they cover every stored field.
"""

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
RETRY = {"attempts": 3, "delay": 1.0, "backoff": 2.0, "max_delay": 90.0}

HEAD = {
    "status": "stopped",
    "updated_at": 1000.0,
    "flights": {"part": {"stuck": "unknown"}},
    "resuming": "retry",
    "check_at": 1001.0,
    "announce_at": 1002.0,
    "marked_until": 1003.0,
    "locks": [{"key": "ann", "limit": 2}],
}
STEP = {"name": "a.b", "contract": "a.b", "do": {"deadline": 900.0, "retry": RETRY}, "on_failure": "continue"}
ORIGIN = {
    "id": "rare",
    "uid": "uid",
    "saga": "order",
    "version": 1,
    "started_at": 1000.0,
    "labels": {},
    "plan": {"steps": [STEP], "secrets": ["card"]},
    "causation_id": "event",
    "trace": TRACE,
}
COMMAND = {
    "saga": "order",
    "id": "rare",
    "uid": "uid",
    "contract": "a.b",
    "step": "a.b",
    "direction": "do",
    "round": 1,
    "sent_at": 1000.0,
    "deadline": 900.0,
    "retry": RETRY,
    "hold": True,
    "trace": TRACE,
}
EVENT = {"type": "event", "name": "Packed", "id": "event", "at": 1000.0, "correlation_id": "rare", "trace": TRACE}

RARE_DOCUMENTS = [
    ("head", HEAD),
    ("entry", {"origin": ORIGIN}),
    ("record", {"held": True, "parked": COMMAND, "onward": [EVENT]}),
]
