SELECT uid, saga, version, started_at, labels::text, status, reason FROM sagaflow.runs WHERE id = $2 AND namespace = $1
