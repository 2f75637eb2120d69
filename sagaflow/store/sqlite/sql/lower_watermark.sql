UPDATE sagaflow_watermarks SET pruned_before = (julianday('now') - 2440587.5) * 86400
WHERE namespace = $1 AND pruned_before > (julianday('now') - 2440587.5) * 86400
