-- A parent may yet undo a child that completed long ago, so the child goes only after it.
WITH gone AS (
    DELETE FROM sagaflow.runs WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sagaflow.runs AS old
        WHERE ended_at < $2 AND namespace = $1
            AND (SELECT 1 FROM sagaflow.runs WHERE id = old.parent_id AND namespace = $1) IS NULL
        ORDER BY ended_at
        LIMIT $3
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING uid
), forgotten AS (
    DELETE FROM sagaflow.journal WHERE uid = ANY (ARRAY(SELECT uid FROM gone))
)
SELECT uid FROM gone
