SELECT wanted.value, found.record, found.written_at, (SELECT pruned_before FROM sagaflow_watermarks WHERE namespace = $1)
FROM json_each($2) AS wanted LEFT JOIN sagaflow_inbox AS found ON found.key = wanted.value AND found.namespace = $1
