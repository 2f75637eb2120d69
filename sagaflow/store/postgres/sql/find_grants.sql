-- The runs that are at the front of every line that they are in.
SELECT version, run_id, epoch FROM sagaflow.locks AS mine
WHERE state = 'granted' AND namespace = $1 AND version IN (SELECT unnest($2::text[])) AND NOT EXISTS (
    SELECT 1 FROM sagaflow.locks WHERE run_id = mine.run_id AND epoch = mine.epoch AND namespace = $1 AND state = 'waiting'
) AND run_id NOT IN (SELECT unnest($4::text[]))
ORDER BY ticket
LIMIT $3
