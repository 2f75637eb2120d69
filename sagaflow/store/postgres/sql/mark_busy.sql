-- These locks stand in for leases, which cannot be renewed while the transaction has a snapshot.
SELECT pg_advisory_xact_lock_shared(number) FROM unnest(ARRAY[{}]::bigint[]) AS number;
