SET LOCAL lock_timeout = '10s';
SET LOCAL idle_in_transaction_session_timeout = '60s';
-- COMMIT runs a held cursor's query. So a handler that commits by itself gets an error and a rollback, and
-- its effect is never committed without its inbox record.
DECLARE sagaflow_guard CURSOR WITH HOLD FOR SELECT sagaflow.refuse_commit();
-- The lock marks this backend, so that another connection can find it. On a read-only server this divides by zero,
-- and the handler is not called.
SELECT pg_advisory_xact_lock_shared({} / (current_setting('transaction_read_only') = 'off')::int);
