INSERT INTO sagaflow_runs (
    namespace, id, uid, saga, version, labels, started_at, revision, status, reason, step, wake_at, shape, parent_id,
    ended_at, awaiting, head, written_at
)
SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $19, $20
WHERE $8 = 1 OR (SELECT $21 IS NULL OR written_at = $21 FROM sagaflow_runs WHERE id = $2 AND namespace = $1)
ON CONFLICT (id, namespace) DO UPDATE
    SET revision = $8, status = $9, reason = $10, step = $11, wake_at = $12, shape = $13, ended_at = $15,
        awaiting = $16, head = $19, written_at = $20
    WHERE revision = $8 - 1 AND uid = $3
RETURNING id, NULL;
INSERT INTO sagaflow_journal (uid, revision, written_at, entry) SELECT $3, $8, $20, $25 WHERE $25 IS NOT NULL;
INSERT OR IGNORE INTO sagaflow_plans (id, plan) SELECT $23, $24 WHERE $23 IS NOT NULL;

INSERT INTO sagaflow_outbox (namespace, saga, run_id, taken_until, body)
SELECT $1, $4, $2, $18, value FROM json_each($17) ORDER BY key
RETURNING run_id, id;
