UPDATE sagaflow_runs SET wake_at = (julianday('now') - 2440587.5) * 86400
WHERE rowid IN (
    SELECT rowid FROM sagaflow_runs
    WHERE wake_at > (julianday('now') - 2440587.5) * 86400 + $2 AND namespace = $1
    ORDER BY wake_at DESC
    LIMIT $3
)
AND CASE WHEN json_valid(head) THEN json_extract(head, '$.updated_at') END > (julianday('now') - 2440587.5) * 86400 + $2
