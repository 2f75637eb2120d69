DELETE FROM sagaflow.outbox WHERE namespace = $1 AND saga = $2 AND run_id = ANY ($3::text[])
