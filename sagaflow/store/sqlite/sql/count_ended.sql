SELECT CAST(((ended_at - $2) / $3) AS integer), status, count(*), avg(ended_at - started_at), max(ended_at - started_at)
FROM sagaflow_runs
WHERE ended_at >= $2 AND namespace = $1
GROUP BY 1, 2
ORDER BY 1, 2
