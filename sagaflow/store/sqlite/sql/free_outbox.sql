UPDATE sagaflow_outbox SET taken_until = 0
WHERE taken_until > (julianday('now') - 2440587.5) * 86400 + $2 AND namespace = $1
