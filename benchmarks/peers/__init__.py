"""Other systems on the same workloads. Their programs run in an environment of their own, without sagaflow."""
