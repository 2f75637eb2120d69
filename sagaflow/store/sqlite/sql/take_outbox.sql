UPDATE sagaflow_outbox SET taken_until = $4
WHERE id IN (
    SELECT id FROM sagaflow_outbox
    WHERE namespace = $1 AND taken_until <= $3 AND ($2 IS NULL OR saga IN (SELECT value FROM json_each($2)))
    ORDER BY id
    LIMIT $5
)
RETURNING id, body
