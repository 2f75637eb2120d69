SET LOCAL lock_timeout = '10s';
SET LOCAL idle_in_transaction_session_timeout = '60s';
-- COMMIT runs a held cursor's query. So a handler that commits by itself gets an error and a rollback, and
-- its effect is never committed without its inbox record.
DECLARE sagaflow_guard CURSOR WITH HOLD FOR SELECT sagaflow.refuse_commit();
