WITH found AS (
    SELECT about, id, body, sum(length(body)) OVER (ORDER BY about, id) - length(body) AS before FROM sagaflow_outbox
    WHERE namespace = $1 AND about IN (SELECT value FROM json_each($2))
    ORDER BY about, id LIMIT $3
)
SELECT about, id, body FROM found WHERE before < $4 ORDER BY about, id
