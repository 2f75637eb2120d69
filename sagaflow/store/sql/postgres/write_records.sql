-- Rows come sorted by key, so that two workers lock them in the same order.
INSERT INTO sagaflow.inbox AS inbox (namespace, key, contract, revision, wake_at, record, sent_at)
SELECT $1, key, contract, revision, wake_at, record, sent_at
FROM unnest($2::text[], $3::text[], $4::int[], $5::float8[], $6::text[], $7::float8[])
    AS given (key, contract, revision, wake_at, record, sent_at)
-- A first record must not take the place of one that may have been pruned.
WHERE revision > 1 OR sent_at >= coalesce((SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1), 0)
ON CONFLICT (key) DO UPDATE
    SET revision = excluded.revision, wake_at = excluded.wake_at, record = excluded.record,
        sent_at = greatest(inbox.sent_at, excluded.sent_at)
    WHERE inbox.revision = excluded.revision - 1
RETURNING key
