SELECT name, kind, owner, subject FROM sagaflow.queues WHERE namespace = $1 ORDER BY name
