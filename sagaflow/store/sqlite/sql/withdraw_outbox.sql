DELETE FROM sagaflow_outbox WHERE namespace = $1 AND saga = $2 AND run_id IN (SELECT value FROM json_each($3))
