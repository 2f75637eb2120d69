SELECT subject, began_at, alive_at, revision, rewind, CASE
    WHEN xmin::text <> written_by THEN 'restore'
    WHEN server_started_at = pg_postmaster_start_time() THEN NULL
    WHEN timeline <> sagaflow.timeline() THEN 'promotion'
    ELSE 'restart'
END
FROM sagaflow.eras WHERE namespace = $1
