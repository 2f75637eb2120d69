-- The number spells "sagaflow" in ASCII.
SELECT pg_advisory_xact_lock(8314040055130517367)
