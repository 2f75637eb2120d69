SELECT wanted.id, EXISTS (SELECT FROM sagaflow.outbox WHERE about = wanted.id AND namespace = $1)
FROM unnest($2::text[]) AS wanted (id)
WHERE (SELECT true FROM sagaflow.runs WHERE id = wanted.id AND namespace = $1) IS NULL
