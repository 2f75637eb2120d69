-- Of several processes, about one a second writes.
UPDATE sagaflow.eras SET alive_at = extract(epoch FROM now()), written_by = pg_current_xact_id()::xid::text,
    -- A time that falls with no new revision would show lost commits, where it is only the clock that was set back.
    revision = revision + (alive_at > extract(epoch FROM now())::float8)::int
WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM sagaflow.eras
    WHERE namespace = $1 AND subject = ANY ($2::text[]) AND sagaflow.lasts(xmin, written_by, server_started_at)
        AND abs(extract(epoch FROM now())::float8 - alive_at) > 0.5
    FOR UPDATE SKIP LOCKED
))
