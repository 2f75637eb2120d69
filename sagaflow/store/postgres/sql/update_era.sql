UPDATE sagaflow.eras SET revision = $4, rewind = $5, written_by = pg_current_xact_id()::xid::text
WHERE namespace = $1 AND subject = $2 AND began_at = $3 AND revision = $4 - 1
    AND sagaflow.lasts(xmin, written_by, server_started_at)
RETURNING subject
