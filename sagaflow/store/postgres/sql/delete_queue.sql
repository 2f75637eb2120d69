DELETE FROM sagaflow.queues WHERE namespace = $1 AND name = $2
