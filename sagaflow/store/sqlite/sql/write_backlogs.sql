INSERT INTO sagaflow_backlogs (namespace, queue, revision, backlog) VALUES ($1, $2, $3, $4)
ON CONFLICT (namespace, queue) DO UPDATE SET revision = excluded.revision, backlog = excluded.backlog
    WHERE revision = excluded.revision - 1
RETURNING queue;
