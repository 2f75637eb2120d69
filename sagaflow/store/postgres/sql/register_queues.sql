INSERT INTO sagaflow.queues (namespace, name, kind, owner, subject)
SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[])
ON CONFLICT (namespace, name) DO UPDATE SET owner = excluded.owner
RETURNING name
