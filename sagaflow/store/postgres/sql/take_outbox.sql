-- Rows are claimed, not read past a cursor: ids are drawn before commit, so a lower one can appear later. Those
-- that have waited longest come first, so rows that the broker keeps refusing do not hold up the others.
WITH free AS (
    SELECT id, taken_until, octet_length(body) AS bytes FROM sagaflow.outbox
    WHERE namespace = $1 AND taken_until <= $3
        AND CASE WHEN $2::text[] IS NULL THEN run_id IS NULL ELSE saga = ANY ($2) END
    ORDER BY taken_until, id
    LIMIT $5
    FOR UPDATE SKIP LOCKED
), measured AS (
    SELECT id, sum(bytes) OVER (ORDER BY taken_until, id) - bytes AS before FROM free
)
UPDATE sagaflow.outbox SET taken_until = $4
WHERE id = ANY (ARRAY(SELECT id FROM measured WHERE before < $6))
RETURNING id, body
