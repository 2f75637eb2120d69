DELETE FROM sagaflow_bindings WHERE queue = $1
