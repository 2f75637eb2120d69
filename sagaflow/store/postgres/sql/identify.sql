-- The first migration's time tells one database from another.
SELECT current_database() || ' ' || extract(epoch FROM applied_at) FROM sagaflow.migrations WHERE version = 1
