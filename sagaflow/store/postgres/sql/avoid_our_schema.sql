-- A connection of the user sagaflow still has our schema first on its path if it is older than the migration that
-- changed the path, or if the database has been restored without that setting. A table that it made would hide another.
SELECT set_config('search_path', regexp_replace(current_setting('search_path'), '^"\$user", *', ''), true)
WHERE current_schema() = 'sagaflow' AND has_schema_privilege(to_regnamespace('public'), 'CREATE')
    AND obj_description(to_regnamespace('sagaflow'), 'pg_namespace') IS DISTINCT FROM 'It also has tables of its user.'
