-- The lock waits for the writes that have not seen the fence. A fence in the future came from a wrong clock.
INSERT INTO sagaflow.fences AS fences (namespace, saga, era)
SELECT $1, $2, $3 FROM pg_advisory_xact_lock(8314040055130517369)
ON CONFLICT (namespace, saga) DO UPDATE SET era = $3
    WHERE fences.era < $3 OR fences.era > extract(epoch FROM now())::float8 + 60
