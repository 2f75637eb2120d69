SELECT id, at, actor, what, why, outcome FROM sagaflow.audits WHERE namespace = $1 ORDER BY at DESC LIMIT $2
