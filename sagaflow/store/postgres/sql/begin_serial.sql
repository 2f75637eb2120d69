BEGIN ISOLATION LEVEL READ COMMITTED;
-- A process that freezes here holds up every orchestrator's locks, so it is given little time.
SET LOCAL idle_in_transaction_session_timeout = '5s';
-- A plan made while the lock table was empty would otherwise go on scanning it when it is full.
SET LOCAL enable_seqscan = off;
SET LOCAL jit = off;
SELECT pg_advisory_xact_lock(8314040055130517368)
