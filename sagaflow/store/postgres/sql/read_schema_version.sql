-- The row is read as JSON, because schema 1 has no column extended_to.
SELECT coalesce((to_jsonb(latest) ->> 'extended_to')::int, version), version
FROM sagaflow.migrations AS latest
ORDER BY version DESC
LIMIT 1
