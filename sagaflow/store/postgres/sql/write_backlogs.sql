INSERT INTO sagaflow.backlogs AS stored (namespace, queue, revision, backlog)
SELECT $1, * FROM unnest($2::text[], $3::bigint[], $4::text[])
ON CONFLICT (namespace, queue) DO UPDATE SET revision = excluded.revision, backlog = excluded.backlog
    WHERE stored.revision = excluded.revision - 1
RETURNING queue
