INSERT INTO sagaflow_outbox (namespace, saga, run_id, taken_until, body) VALUES ($1, $2, $3, $4, $5);
