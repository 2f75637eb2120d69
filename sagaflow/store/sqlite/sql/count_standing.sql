SELECT saga, status, reason, CASE WHEN status = 'stopped' THEN step END, count(*), min(started_at)
FROM sagaflow_runs
WHERE ended_at IS NULL AND namespace = $1
GROUP BY 1, 2, 3, 4
ORDER BY 5 DESC, 1, 2
