SELECT min(wake_at) FROM (
    SELECT wake_at FROM sagaflow.runs WHERE wake_at > $2 AND namespace = $1
    UNION ALL
    SELECT wake_at FROM sagaflow.inbox WHERE wake_at > $2 AND namespace = $1
    UNION ALL
    SELECT taken_until FROM sagaflow.outbox WHERE taken_until > $2 AND namespace = $1
) AS wakes
