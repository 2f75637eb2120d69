SELECT key FROM sagaflow.inbox WHERE contract = $2 AND wake_at IS NOT NULL AND namespace = $1
