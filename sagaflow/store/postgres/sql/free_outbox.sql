UPDATE sagaflow.outbox SET taken_until = 0 WHERE id = ANY (ARRAY(
    SELECT id FROM sagaflow.outbox
    WHERE taken_until > extract(epoch FROM now())::float8 + $2 AND namespace = $1
    FOR UPDATE SKIP LOCKED
))
