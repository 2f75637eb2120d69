SELECT count(*) FROM sagaflow_locks
WHERE key = $2 AND namespace = $1
    AND ticket < (SELECT min(ticket) FROM sagaflow_locks WHERE run_id = $3 AND key = $2 AND namespace = $1)
