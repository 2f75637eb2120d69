SELECT saga, version, shape, count(*) FROM sagaflow_runs
WHERE ended_at IS NULL AND namespace = $1
GROUP BY saga, version, shape
ORDER BY saga, version, shape
