SELECT min(id) FROM sagaflow_runs WHERE namespace = $1 AND saga IN (SELECT value FROM json_each($2))
GROUP BY saga, version, shape
