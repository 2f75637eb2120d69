-- The same query as on PostgreSQL, where it is explained.
WITH uids AS MATERIALIZED (
    SELECT key AS place, value AS uid FROM json_each($3)
), revisions AS MATERIALIZED (
    SELECT key AS place, value AS revision FROM json_each($4)
), entries AS MATERIALIZED (
    SELECT key AS place, value AS entry_at FROM json_each($6)
), found AS MATERIALIZED (
    SELECT uids.place, run.id, run.uid, run.revision, run.head, run.written_at,
        CASE WHEN run.uid = uids.uid AND run.revision >= revisions.revision AND entries.entry_at IS (
            SELECT written_at FROM sagaflow_journal
            WHERE uid = run.uid AND revision <= revisions.revision ORDER BY revision DESC LIMIT 1
        ) THEN revisions.revision ELSE 0 END AS after
    FROM json_each($2) AS wanted
        CROSS JOIN sagaflow_runs AS run ON run.id = wanted.value AND run.namespace = $1
        CROSS JOIN uids ON uids.place = wanted.key
        CROSS JOIN revisions ON revisions.place = wanted.key
        CROSS JOIN entries ON entries.place = wanted.key
), measured AS (
    SELECT *, total(length(head) + (
        SELECT total(length(entry)) FROM sagaflow_journal WHERE uid = found.uid AND revision > found.after
    )) OVER (ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) < $5 AS fits
    FROM found
)
SELECT id, revision, after, CASE WHEN fits THEN head END, CASE WHEN fits THEN (
    SELECT coalesce(group_concat(entry, ','), '') FROM (
        SELECT entry FROM sagaflow_journal WHERE uid = measured.uid AND revision > measured.after ORDER BY revision
    )
) END, written_at, (SELECT written_at FROM sagaflow_journal WHERE uid = measured.uid ORDER BY revision DESC LIMIT 1)
FROM measured
