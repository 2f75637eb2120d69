DELETE FROM sagaflow_messages WHERE queue = $1
