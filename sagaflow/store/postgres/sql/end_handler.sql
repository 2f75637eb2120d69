-- Deferred triggers run now, while the handler's role and settings still apply.
SET CONSTRAINTS ALL IMMEDIATE;
-- What follows is sagaflow's own work.
SET LOCAL SESSION AUTHORIZATION DEFAULT;
SET LOCAL role TO DEFAULT;
SET LOCAL statement_timeout TO DEFAULT;
SET LOCAL lock_timeout = '10s';
