-- The front of a line is as long as the limit of the run that has been in it longest.
UPDATE sagaflow.locks SET state = 'granted'
WHERE ctid = ANY (ARRAY(
    SELECT front.ctid
    FROM unnest($2::text[]) AS given (key),
        LATERAL (SELECT capacity FROM sagaflow.locks WHERE key = given.key AND namespace = $1 ORDER BY ticket LIMIT 1) AS first,
        LATERAL (
            SELECT ctid, state FROM sagaflow.locks WHERE key = given.key AND namespace = $1 ORDER BY ticket LIMIT first.capacity
        ) AS front
    WHERE front.state = 'waiting'
))
RETURNING run_id
