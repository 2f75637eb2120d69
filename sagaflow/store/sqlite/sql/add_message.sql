-- An event names no queue, and goes to each that is bound to its key.
INSERT INTO sagaflow_messages (queue, exchange, key, expires_at, headers, body)
SELECT $1, $2, $3, $4, $5, $6 WHERE $1 <> ''
UNION ALL
SELECT queue, $2, $3, $4, $5, $6 FROM sagaflow_bindings WHERE $1 = '' AND exchange = $2 AND key = $3
