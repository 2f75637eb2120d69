"""What orchestrators and workers share: their resources, life cycle, signals, supervision, probes and logs."""
