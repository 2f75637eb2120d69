SELECT wanted.key,
    (SELECT record FROM sagaflow.inbox WHERE key = wanted.key AND namespace = $1),
    (SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1)
FROM unnest($2::text[]) AS wanted (key)
