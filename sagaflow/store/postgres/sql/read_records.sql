-- LIMIT keeps this one index look-up per key, whatever the planner last learnt of the table's size.
SELECT wanted.key, found.record, found.written_at, (SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1)
FROM unnest($2::text[]) AS wanted (key) LEFT JOIN LATERAL (
    SELECT record, written_at FROM sagaflow.inbox WHERE key = wanted.key AND namespace = $1 LIMIT 1
) AS found ON true
