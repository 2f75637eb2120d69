WITH begun AS (
    INSERT INTO sagaflow.eras AS eras (
        namespace, subject, began_at, revision, rewind, alive_at, written_by, server_started_at, timeline
    )
    VALUES (
        $1, $2, $3, $4, $5, extract(epoch FROM now()), pg_current_xact_id()::xid::text, pg_postmaster_start_time(),
        sagaflow.timeline()
    )
    ON CONFLICT (namespace, subject) DO UPDATE
        SET began_at = $3, revision = $4, rewind = $5, alive_at = excluded.alive_at, written_by = excluded.written_by,
            server_started_at = excluded.server_started_at, timeline = excluded.timeline
        WHERE eras.revision = $4 - 1
    RETURNING subject
), woken AS (
    -- A run that is passed over here repeats its commands when its own timer fires.
    UPDATE sagaflow.runs SET wake_at = $3 WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sagaflow.runs
        WHERE ended_at IS NULL AND namespace = $1 AND saga = $2
            AND awaiting IS NOT NULL AND wake_at > $3 AND written_at < $3
            AND $5 <> 'null' AND EXISTS (SELECT FROM begun)
        FOR UPDATE SKIP LOCKED
    ))
)
SELECT subject FROM begun
