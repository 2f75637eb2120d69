SELECT inbox.record
FROM json_each($2) AS wanted CROSS JOIN sagaflow_inbox AS inbox ON inbox.rowid IN (
    SELECT rowid FROM sagaflow_inbox
    WHERE contract = wanted.value AND wake_at <= $3 AND namespace = $1
    ORDER BY wake_at
    LIMIT $4
)
