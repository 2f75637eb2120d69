INSERT INTO sagaflow_inbox (namespace, key, contract, revision, wake_at, record, sent_at)
SELECT $1, $2, $3, $4, $5, $6, $7
WHERE $4 > 1 OR $7 >= coalesce((SELECT pruned_before FROM sagaflow_watermarks WHERE namespace = $1), 0)
ON CONFLICT (key, namespace) DO UPDATE SET revision = $4, wake_at = $5, record = $6, sent_at = max(sent_at, $7)
WHERE revision = $4 - 1
RETURNING key;
