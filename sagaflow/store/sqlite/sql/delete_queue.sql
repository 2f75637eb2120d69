DELETE FROM sagaflow_queues WHERE namespace = $1 AND name = $2
