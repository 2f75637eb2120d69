SELECT uid, saga, version, started_at, labels, status, reason FROM sagaflow_runs WHERE id = $2 AND namespace = $1
