INSERT INTO sagaflow_locks (namespace, run_id, epoch, key, capacity, version) VALUES ($1, $2, $3, $4, $5, $6);
