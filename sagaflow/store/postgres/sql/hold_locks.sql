UPDATE sagaflow.locks SET state = 'held'
WHERE ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM sagaflow.locks WHERE (run_id, epoch, key, namespace) = (given.run_id, given.epoch, given.key, $1))
    FROM unnest($2::text[], $3::int[], $4::text[]) AS given (run_id, epoch, key)
))
RETURNING run_id
