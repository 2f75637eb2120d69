SELECT id, exchange, key, body, headers FROM sagaflow_messages WHERE queue = $1 AND id > $2 ORDER BY id LIMIT $3
