UPDATE sagaflow_locks SET state = 'granted'
WHERE state = 'waiting' AND ticket IN (
    SELECT ticket FROM sagaflow_locks WHERE key = $2 AND namespace = $1 ORDER BY ticket
    LIMIT coalesce((SELECT capacity FROM sagaflow_locks WHERE key = $2 AND namespace = $1 ORDER BY ticket LIMIT 1), 0)
);
