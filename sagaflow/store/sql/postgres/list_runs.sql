SELECT id FROM sagaflow.runs
WHERE namespace = $1
    AND ($2::text IS NULL OR saga = $2)
    AND ($3::text IS NULL OR status = $3)
    AND ($4::text IS NULL OR reason = $4)
    AND ($5::text IS NULL OR step = $5)
    AND ($6::text IS NULL OR labels @> $6::text::jsonb)
ORDER BY started_at DESC, id
LIMIT $7
