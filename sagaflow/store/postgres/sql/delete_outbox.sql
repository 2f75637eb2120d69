DELETE FROM sagaflow.outbox WHERE id = ANY ($1::bigint[])
