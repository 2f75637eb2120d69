-- CLOSE fails if this is no longer the transaction that was begun, or if an error has aborted it.
CLOSE sagaflow_guard;
COMMIT;
