SELECT id FROM sagaflow_runs
WHERE namespace = $1
    AND ($2 IS NULL OR saga = $2)
    AND ($3 IS NULL OR status = $3)
    AND ($4 IS NULL OR reason = $4)
    AND ($5 IS NULL OR step = $5)
    AND ($6 IS NULL OR NOT EXISTS (
        SELECT key, value FROM json_each($6) EXCEPT SELECT key, value FROM json_each(labels)
    ))
    AND ($8 IS NULL OR started_at < $8)
    AND ($9 IS NULL OR started_at > $9)
    AND (NOT $10 OR ended_at IS NULL)
    AND ($11 IS NULL OR (started_at <= $12 AND (started_at < $12 OR id > $11)))
ORDER BY started_at DESC, id
LIMIT $7
