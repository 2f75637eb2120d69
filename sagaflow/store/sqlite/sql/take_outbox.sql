WITH free AS (
    SELECT id, taken_until, length(body) AS bytes FROM sagaflow_outbox
    WHERE namespace = $1 AND taken_until <= $3
        AND CASE WHEN $2 IS NULL THEN run_id IS NULL ELSE saga IN (SELECT value FROM json_each($2)) END
    ORDER BY taken_until, id
    LIMIT $5
), measured AS (
    SELECT id, sum(bytes) OVER (ORDER BY taken_until, id) - bytes AS before FROM free
)
UPDATE sagaflow_outbox SET taken_until = $4
WHERE id IN (SELECT id FROM measured WHERE before < $6)
RETURNING id, body
