SELECT name, kind, owner, subject FROM sagaflow_queues WHERE namespace = $1 ORDER BY name
