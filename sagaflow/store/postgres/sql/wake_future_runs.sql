-- It makes runs due whose heads were written in the future. Only the furthest timers are looked at, to bound the cost.
UPDATE sagaflow.runs SET wake_at = extract(epoch FROM now()) WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM sagaflow.runs WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sagaflow.runs
        WHERE wake_at > extract(epoch FROM now())::float8 + $2 AND namespace = $1
        ORDER BY wake_at DESC
        LIMIT $3
    ))
    -- The head is not cast to JSON, which would fail on a NUL in it. `updated_at` is its last field.
    AND substring(right(head, 40) FROM '"updated_at":([0-9]+)')::float8 > extract(epoch FROM now())::float8 + $2
    FOR UPDATE SKIP LOCKED
))
