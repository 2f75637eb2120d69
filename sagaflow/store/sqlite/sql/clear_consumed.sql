UPDATE sagaflow_bindings SET consumed = 0
