-- The release before does not say when it wrote a record.
SELECT key, sent_at, CASE WHEN bytes - octet_length(record) < $7 THEN record END FROM (
    SELECT *, sum(octet_length(record)) OVER (ORDER BY sent_at, key) AS bytes FROM (
        SELECT key, sent_at, record FROM sagaflow.inbox
        WHERE sent_at >= $3 AND (sent_at > $3 OR key > $4) AND namespace = $1 AND contract = $2
            AND coalesce(written_at, sent_at) >= $5
        ORDER BY sent_at, key
        LIMIT $6
    ) AS page
) AS measured
ORDER BY sent_at, key
