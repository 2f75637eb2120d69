SELECT item ->> 0, (item ->> 1)::int, sum((item ->> 2)::int), min((item ->> 3)::float8)
FROM sagaflow.runs, jsonb_array_elements(awaiting::jsonb) AS item
WHERE ended_at IS NULL AND awaiting IS NOT NULL AND namespace = $1
GROUP BY 1, 2
