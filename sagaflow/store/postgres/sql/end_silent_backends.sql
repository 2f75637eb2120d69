-- For each connection that waits for an answer, whether its backend is working. At the last look, a handler's backend
-- that is not working is ended, or its locks would hold up the repeat of its transaction. Only the mark is trusted
-- for that, because after a failover the same process id may be someone else's.
WITH waiting (number, pid, mark, is_last_look) AS (VALUES {0}),
marks AS MATERIALIZED (
    SELECT pid, (classid::bigint << 32) | objid::bigint AS mark FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1
),
backends AS MATERIALIZED (
    SELECT number, backend.pid, is_last_look AND marks.pid IS NOT NULL AS may_end,
        state IS NULL OR state = 'disabled'  -- Nothing is known.
        OR state_change > clock_timestamp() - interval '{1} seconds'
        OR (state = 'active' AND wait_event IS DISTINCT FROM 'ClientRead')
        OR backend.pid IN (SELECT pid FROM pg_stat_progress_copy) AS is_working
    FROM waiting
    LEFT JOIN marks ON marks.mark = waiting.mark
    JOIN pg_stat_activity AS backend ON backend.pid = coalesce(marks.pid, waiting.pid)
    WHERE backend.pid <> pg_backend_pid() AND backend.datname = current_database()
)
SELECT number, is_working, CASE WHEN may_end AND NOT is_working THEN pg_terminate_backend(pid) END FROM backends
