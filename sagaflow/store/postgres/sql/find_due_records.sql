SELECT due.record
FROM unnest($2::text[]) AS wanted (contract), LATERAL (
    SELECT record, sum(octet_length(record)) OVER (ORDER BY wake_at ROWS UNBOUNDED PRECEDING) AS bytes
    FROM sagaflow.inbox
    WHERE contract = wanted.contract AND wake_at <= $3 AND namespace = $1
    ORDER BY wake_at
    LIMIT $4
) AS due
WHERE due.bytes - octet_length(due.record) < $5
