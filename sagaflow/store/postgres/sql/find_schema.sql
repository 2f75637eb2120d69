-- A query, not to_regclass(), whose cached answer can predate another process's migration.
SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'sagaflow' AND tablename = 'migrations')
