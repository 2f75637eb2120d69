INSERT INTO sagaflow.outbox (namespace, saga, run_id, taken_until, body)
SELECT $1, * FROM unnest($2::text[], $3::text[], $4::float8[], $5::text[])
RETURNING id
