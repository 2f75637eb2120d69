SELECT min(id) FROM sagaflow.runs WHERE namespace = $1 AND saga = ANY ($2::text[])
GROUP BY saga, version, shape
