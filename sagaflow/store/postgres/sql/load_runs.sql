-- For each run, the journal entries after the revision that the caller has. A run whose turn comes after $5 bytes
-- is returned with no head and no entries. All entries are returned if the caller's last one is not the one on record.
WITH found AS (
    SELECT wanted.place, run.id, run.uid, run.revision, run.head, run.written_at,
        CASE WHEN run.uid = wanted.uid AND run.revision >= wanted.revision AND wanted.entry_at IS NOT DISTINCT FROM (
            SELECT written_at FROM sagaflow.journal
            WHERE uid = run.uid AND revision <= wanted.revision ORDER BY revision DESC LIMIT 1
        ) THEN wanted.revision ELSE 0 END AS after
    FROM unnest($2::text[], $3::text[], $4::int[], $6::float8[])
        WITH ORDINALITY AS wanted (id, uid, revision, entry_at, place),
        -- LIMIT keeps this one index look-up per id, whatever the planner last learnt of the table's size.
        LATERAL (SELECT * FROM sagaflow.runs WHERE id = wanted.id AND namespace = $1 LIMIT 1) AS run
), measured AS (
    -- octet_length does not read the text of a large entry.
    SELECT found.*, sum(unread.bytes) OVER (ORDER BY place) - unread.bytes < $5::float8 AS fits
    FROM found, LATERAL (
        SELECT coalesce(sum(octet_length(entry)), 0) + octet_length(found.head) AS bytes
        FROM sagaflow.journal WHERE uid = found.uid AND revision > found.after
    ) AS unread
)
SELECT id, revision, after, CASE WHEN fits THEN head END, CASE WHEN fits THEN (
    SELECT coalesce(string_agg(entry, ',' ORDER BY revision), '')
    FROM sagaflow.journal WHERE uid = measured.uid AND revision > measured.after
) END, written_at, (SELECT written_at FROM sagaflow.journal WHERE uid = measured.uid ORDER BY revision DESC LIMIT 1)
FROM measured
