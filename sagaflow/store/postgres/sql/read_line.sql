SELECT run_id, state FROM sagaflow.locks WHERE key = $2 AND namespace = $1 ORDER BY ticket LIMIT $3
