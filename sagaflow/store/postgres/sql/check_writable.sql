-- A transaction cannot be made writable again. SF001 says that it has written nothing, and so need not commit.
DO $check$ BEGIN
    IF current_setting('transaction_read_only') = 'off' THEN
        RETURN;
    ELSIF pg_current_xact_id_if_assigned() IS NULL THEN
        RAISE 'the transaction is read-only' USING ERRCODE = 'SF001';
    END IF;
    RAISE 'the handler wrote and then made ctx.tx read-only, so its inbox record cannot be written. Leave it writable';
END $check$;
