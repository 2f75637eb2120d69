INSERT INTO sagaflow_inbox (namespace, key, contract, revision, wake_at, record, sent_at, written_at)
SELECT $1, $2, $3, $4, $5, $6, $7, $8
WHERE CASE
    WHEN $4 = 1 THEN $7 >= coalesce((SELECT pruned_before FROM sagaflow_watermarks WHERE namespace = $1), 0)
    ELSE $9 IS NULL OR $9 = (SELECT written_at FROM sagaflow_inbox WHERE key = $2 AND namespace = $1)
END
ON CONFLICT (key, namespace) DO UPDATE
    SET revision = $4, wake_at = $5, record = $6, sent_at = max(sent_at, $7), written_at = $8
    WHERE revision = $4 - 1
RETURNING key;
