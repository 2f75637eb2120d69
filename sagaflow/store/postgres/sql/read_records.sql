SELECT wanted.key,
    (SELECT record FROM sagaflow.inbox WHERE key = wanted.key),
    (SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1)
FROM unnest($2::text[]) AS wanted (key)
