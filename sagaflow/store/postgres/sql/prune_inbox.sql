DELETE FROM sagaflow.inbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM sagaflow.inbox
    WHERE sent_at < $2 AND wake_at IS NULL AND namespace = $1
        AND sent_at < (SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1)
    ORDER BY sent_at
    LIMIT $3
    FOR UPDATE SKIP LOCKED
))
RETURNING key
