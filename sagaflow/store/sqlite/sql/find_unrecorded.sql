SELECT value, EXISTS (SELECT 1 FROM sagaflow_outbox WHERE about = value AND namespace = $1)
FROM json_each($2)
WHERE NOT EXISTS (SELECT 1 FROM sagaflow_runs WHERE sagaflow_runs.id = value AND namespace = $1)
