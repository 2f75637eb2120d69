SELECT max(consumed), (SELECT count(*) FROM sagaflow_messages WHERE queue = $1) FROM sagaflow_bindings WHERE queue = $1
