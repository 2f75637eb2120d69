UPDATE sagaflow_locks SET state = 'held' WHERE run_id = $2 AND epoch = $3 AND key = $4 AND namespace = $1;
