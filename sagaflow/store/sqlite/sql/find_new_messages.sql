SELECT queue, max(id) FROM sagaflow_messages NOT INDEXED WHERE id > $1 GROUP BY queue
