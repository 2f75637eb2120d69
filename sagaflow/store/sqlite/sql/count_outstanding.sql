SELECT json_extract(item.value, '$[0]'), json_extract(item.value, '$[1]'),
    sum(json_extract(item.value, '$[2]')), min(json_extract(item.value, '$[3]'))
FROM sagaflow_runs, json_each(awaiting) AS item
WHERE ended_at IS NULL AND namespace = $1
GROUP BY 1, 2
