-- Rows come sorted by key, so that two workers lock them in the same order.
INSERT INTO sagaflow.inbox AS inbox (namespace, key, contract, revision, wake_at, record)
SELECT $1, * FROM unnest($2::text[], $3::text[], $4::int[], $5::float8[], $6::text[])
ON CONFLICT (key) DO UPDATE
    SET revision = excluded.revision, wake_at = excluded.wake_at, record = excluded.record
    WHERE inbox.revision = excluded.revision - 1
RETURNING key
