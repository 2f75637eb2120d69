INSERT INTO sagaflow_bindings (exchange, key, queue) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
