SELECT min(wake_at) FROM (
    SELECT wake_at FROM sagaflow_runs WHERE wake_at > $2 AND namespace = $1
    UNION ALL
    SELECT wake_at FROM sagaflow_inbox WHERE wake_at > $2 AND namespace = $1
    UNION ALL
    SELECT taken_until FROM sagaflow_outbox WHERE taken_until > $2 AND namespace = $1
) AS wakes
