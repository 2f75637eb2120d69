-- How far the participant has got in each queue of commands. Processes of earlier releases ignore it.
CREATE TABLE sagaflow.backlogs (
    namespace text NOT NULL,
    queue     text NOT NULL,
    revision  bigint NOT NULL,
    backlog   text NOT NULL,
    PRIMARY KEY (namespace, queue)
);

-- A role that can move runs needs this table too, and was granted only the tables that existed then.
DO $$ DECLARE who regrole; BEGIN
    FOR who IN SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = 'sagaflow.runs'::regclass AND privilege_type = 'UPDATE' AND grantee <> 0
    LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON sagaflow.backlogs TO %s', who);
    END LOOP;
END $$;
