DELETE FROM sagaflow_inbox WHERE rowid IN (
    SELECT rowid FROM sagaflow_inbox
    WHERE sent_at < $2 AND wake_at IS NULL AND namespace = $1
        AND sent_at < (SELECT pruned_before FROM sagaflow_watermarks WHERE namespace = $1)
    LIMIT $3
)
RETURNING key
