INSERT INTO sagaflow_messages (queue, exchange, key, expires_at, headers, body) VALUES ($1, $2, $3, $4, $5, $6)
