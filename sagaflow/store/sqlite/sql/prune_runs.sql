DELETE FROM sagaflow_runs WHERE rowid IN (
    SELECT rowid FROM sagaflow_runs AS old
    WHERE ended_at < $2 AND namespace = $1
        AND NOT EXISTS (SELECT 1 FROM sagaflow_runs WHERE id = old.parent_id AND namespace = $1)
    LIMIT $3
)
RETURNING uid
