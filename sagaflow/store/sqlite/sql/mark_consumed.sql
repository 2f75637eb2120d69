UPDATE sagaflow_bindings SET consumed = 1 WHERE queue = $1
