INSERT INTO sagaflow_watermarks AS marks (namespace, pruned_before) VALUES ($1, $2)
ON CONFLICT (namespace) DO UPDATE SET pruned_before = $2 WHERE marks.pruned_before < $2
