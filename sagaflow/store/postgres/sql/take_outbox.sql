-- Rows are claimed, not read past a cursor: ids are drawn before commit, so a lower one can appear later.
UPDATE sagaflow.outbox SET taken_until = $4
WHERE id = ANY (ARRAY(
    SELECT id FROM sagaflow.outbox
    WHERE namespace = $1 AND taken_until <= $3 AND ($2::text[] IS NULL OR saga = ANY ($2))
    ORDER BY id
    LIMIT $5
    FOR UPDATE SKIP LOCKED
))
RETURNING id, body
