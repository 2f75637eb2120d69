-- LIMIT keeps this one index look-up per id, whatever the planner last learnt of the table's size.
SELECT run.id, run.revision, run.head,
    (SELECT string_agg(entry, ',' ORDER BY revision) FROM sagaflow.journal WHERE uid = run.uid)
FROM unnest($2::text[]) AS wanted (id),
    LATERAL (SELECT * FROM sagaflow.runs WHERE id = wanted.id AND namespace = $1 LIMIT 1) AS run
