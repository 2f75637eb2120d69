INSERT INTO sagaflow_inbox (namespace, key, contract, revision, wake_at, record) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (key) DO UPDATE SET revision = $4, wake_at = $5, record = $6 WHERE revision = $4 - 1;
