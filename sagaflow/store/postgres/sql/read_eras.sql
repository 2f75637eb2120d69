SELECT subject, began_at, alive_at, revision, rewind, CASE
    WHEN xmin::text <> written_by THEN 'restore'
    WHEN server_started_at = pg_postmaster_start_time() THEN NULL
    WHEN timeline <> sagaflow.timeline() THEN 'promotion'
    WHEN extract(epoch FROM pg_postmaster_start_time())::float8 > alive_at + 60 THEN 'late restart'
    ELSE 'restart'
END
FROM sagaflow.eras WHERE namespace = $1
