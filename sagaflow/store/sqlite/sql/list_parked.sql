SELECT key FROM sagaflow_inbox WHERE contract = $2 AND wake_at IS NOT NULL AND namespace = $1
