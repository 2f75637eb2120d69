INSERT OR REPLACE INTO sagaflow_queues (namespace, name, kind, owner, subject) VALUES ($1, $2, $3, $4, $5);
