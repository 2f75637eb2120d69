SELECT saga, id FROM sagaflow_runs
WHERE wake_at <= $3 AND namespace = $1 AND saga || '/' || version IN (SELECT value FROM json_each($2))
    AND id NOT IN (SELECT value FROM json_each($5))
ORDER BY wake_at
LIMIT $4
