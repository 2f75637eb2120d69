WITH found AS (
    SELECT about, id, body, sum(octet_length(body)) OVER (ORDER BY about, id) - octet_length(body) AS before FROM sagaflow.outbox
    WHERE namespace = $1 AND about = ANY ($2::text[])
    ORDER BY about, id LIMIT $3
)
SELECT about, id, body FROM found WHERE before < $4 ORDER BY about, id
