SELECT 1 FROM sagaflow_bindings WHERE queue = $1 LIMIT 1
