SELECT saga, version, shape, count(*) FROM sagaflow.runs
WHERE status NOT IN ('completed', 'compensated', 'abandoned') AND namespace = $1
GROUP BY saga, version, shape
ORDER BY saga, version, shape
