INSERT INTO sagaflow.locks (namespace, run_id, epoch, key, capacity, version)
SELECT $1, * FROM unnest($2::text[], $3::int[], $4::text[], $5::int[], $6::text[])
RETURNING run_id
