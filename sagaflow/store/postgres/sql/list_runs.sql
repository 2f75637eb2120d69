-- It is planned afresh for each call, so the conditions that are not asked for fall away.
SELECT id FROM sagaflow.runs
WHERE namespace = $1
    AND ($2::text IS NULL OR saga = $2)
    AND ($3::text IS NULL OR (status = $3 AND (ended_at IS NULL OR $3 IN ('completed', 'compensated', 'abandoned'))))
    AND ($4::text IS NULL OR (reason = $4 AND status = 'stopped' AND ended_at IS NULL))
    AND ($5::text IS NULL OR (step = $5 AND ended_at IS NULL))
    AND ($6::text IS NULL OR labels @> $6::text::jsonb)
    AND ($8::float8 IS NULL OR started_at < $8)
    AND ($9::float8 IS NULL OR started_at > $9)
    AND (NOT $10 OR ended_at IS NULL)
    AND ($11::text IS NULL OR (started_at <= $12::float8 AND (started_at < $12 OR id > $11)))
ORDER BY started_at DESC, id
LIMIT $7
