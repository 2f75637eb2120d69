WITH due AS (
    SELECT inbox.rowid AS id, total(length(record)) OVER (
        PARTITION BY contract ORDER BY wake_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS before
    FROM json_each($2) AS wanted CROSS JOIN sagaflow_inbox AS inbox ON inbox.rowid IN (
        SELECT rowid FROM sagaflow_inbox
        WHERE contract = wanted.value AND wake_at <= $3 AND namespace = $1
        ORDER BY wake_at
        LIMIT $4
    )
)
SELECT record FROM due CROSS JOIN sagaflow_inbox AS inbox ON inbox.rowid = due.id WHERE before < $5
