SELECT run.id, run.revision, run.head,
    (SELECT group_concat(entry, ',') FROM (SELECT entry FROM sagaflow_journal WHERE uid = run.uid ORDER BY revision))
FROM sagaflow_runs AS run
WHERE id IN (SELECT value FROM json_each($2)) AND namespace = $1
