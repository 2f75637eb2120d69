SELECT wanted.value,
    (SELECT record FROM sagaflow_inbox WHERE key = wanted.value AND namespace = $1),
    (SELECT pruned_before FROM sagaflow_watermarks WHERE namespace = $1)
FROM json_each($2) AS wanted
