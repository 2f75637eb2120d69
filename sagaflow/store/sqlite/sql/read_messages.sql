-- The next $3 messages of a queue. They end early just past $4 bytes.
WITH measured AS (
    SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS before
    FROM (SELECT id, length(body) AS bytes FROM sagaflow_messages WHERE queue = $1 AND id > $2 ORDER BY id LIMIT $3)
)
SELECT id, exchange, key, body, headers FROM sagaflow_messages
WHERE id IN (SELECT id FROM measured WHERE before < $4)
ORDER BY id
