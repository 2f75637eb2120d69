SELECT saga, id FROM sagaflow.runs
WHERE wake_at <= $3 AND namespace = $1 AND saga || '/' || version = ANY ($2::text[])
    AND id NOT IN (SELECT unnest($5::text[]))
ORDER BY wake_at
LIMIT $4
