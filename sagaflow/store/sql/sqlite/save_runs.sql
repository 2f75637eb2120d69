INSERT INTO sagaflow_runs
    (namespace, id, uid, saga, version, labels, started_at, revision, status, reason, step, wake_at, shape, head)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
ON CONFLICT (id, namespace) DO UPDATE
    SET revision = $8, status = $9, reason = $10, step = $11, wake_at = $12, shape = $13, head = $14
    WHERE revision = $8 - 1 AND uid = $3;
INSERT INTO sagaflow_journal (uid, revision, entry) SELECT $3, $8, $15 WHERE $15 IS NOT NULL;
