INSERT INTO sagaflow.audits (namespace, id, at, actor, what, why, outcome)
SELECT $1, * FROM unnest($2::text[], $3::float8[], $4::text[], $5::text[], $6::text[], $7::text[])
ON CONFLICT (id) DO UPDATE SET outcome = excluded.outcome
RETURNING id
