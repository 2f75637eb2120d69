-- The default search path starts with the schema that is named like the user. So a user called sagaflow sees these
-- tables as its own, and its own land among them. They move to the public schema, which becomes its path.
DO $$ DECLARE
    theirs record;
    path text := 'public' || regexp_replace(current_setting('search_path'), '^"\$user"(, *public)?', '');
BEGIN
    IF to_regrole('sagaflow') IS NULL OR current_setting('search_path') NOT LIKE '"$user"%' OR EXISTS (
        SELECT FROM pg_db_role_setting, unnest(setconfig) AS setting
        WHERE setrole = to_regrole('sagaflow') AND setting LIKE 'search_path=%'
            AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    ) THEN
        RETURN;
    ELSIF NOT has_schema_privilege('sagaflow', 'public', 'CREATE') THEN
        RAISE 'it may not create tables in the schema public';
    END IF;
    FOR theirs IN
        SELECT classid, objid FROM pg_depend AS member, pg_identify_object(classid, objid, 0)
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'sagaflow'::regnamespace AND deptype = 'n'
            AND identity !~ '^sagaflow\.(migrations|runs|journal|locks|inbox|watermarks|outbox|queues|audits)$'
            AND identity !~ '^sagaflow\.(refuse_commit|write_records)\('
            -- A column's sequence moves with its table, and an extension's parts move with the extension.
            AND NOT EXISTS (
                SELECT FROM pg_depend WHERE (classid, objid) = (member.classid, member.objid)
                    AND deptype IN ('a', 'i', 'e') AND refclassid IN ('pg_class'::regclass, 'pg_extension'::regclass)
                    AND (type = 'sequence' OR deptype = 'e')
            )
    LOOP
        EXECUTE (
            SELECT format('ALTER %s %s SET SCHEMA public', replace(type, 'composite ', ''), identity)
            FROM pg_identify_object(theirs.classid, theirs.objid, 0)
        );
    END LOOP;
    EXECUTE format('ALTER ROLE sagaflow IN DATABASE %I SET search_path = %s', current_database(), path);
    IF current_user = 'sagaflow' THEN  -- This session may go on to make the service's own tables.
        PERFORM set_config('search_path', path, false);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'the user sagaflow keeps the schema sagaflow on its search path, because %', SQLERRM;
END $$;

DO $$ BEGIN
    IF EXISTS (
        SELECT FROM pg_tables WHERE schemaname = 'sagaflow'
            AND tablename !~ '^(migrations|runs|journal|locks|inbox|watermarks|outbox|queues|audits)$'
    ) THEN
        COMMENT ON SCHEMA sagaflow IS 'It also has tables of its user.';
    END IF;
END $$;

-- Processes of the release before can go on using this schema, and can start on it.
ALTER TABLE sagaflow.migrations ADD COLUMN extended_to integer;

-- The outbox also holds the messages that a change of a run owes. A caller's start has no run_id.
ALTER TABLE sagaflow.outbox ADD COLUMN run_id text COLLATE "C";
-- A caller's row names the run that it starts or acts on here.
ALTER TABLE sagaflow.outbox ADD COLUMN about text COLLATE "C";
CREATE INDEX outbox_about ON sagaflow.outbox (about) WHERE about IS NOT NULL;
CREATE INDEX outbox_due ON sagaflow.outbox (taken_until, id);

-- Each namespace has its own inbox records, since two can be sent events with the same id. On a large inbox, an
-- administrator may have built this index beforehand, which does not hold up the workers.
CREATE UNIQUE INDEX IF NOT EXISTS inbox_key ON sagaflow.inbox (key, namespace);
ALTER TABLE sagaflow.inbox DROP CONSTRAINT inbox_pkey, ADD CONSTRAINT inbox_pkey PRIMARY KEY USING INDEX inbox_key;

-- A database that loses its latest commits gives out their revisions again. The time of a write tells apart two that
-- have the same revision. The release before does not set it.
ALTER TABLE sagaflow.runs ADD COLUMN written_at double precision;
ALTER TABLE sagaflow.journal ADD COLUMN written_at double precision;
ALTER TABLE sagaflow.inbox ADD COLUMN written_at double precision;

-- The stretch of this database's history in which a saga, or a participant's inbox, is known to have lost nothing.
CREATE TABLE sagaflow.eras (
    namespace         text COLLATE "C" NOT NULL,
    subject           text COLLATE "C" NOT NULL,
    began_at          double precision NOT NULL,
    alive_at          double precision NOT NULL,
    revision          integer NOT NULL,
    rewind            text NOT NULL,
    written_by        text NOT NULL, -- A transaction's id. A row that is restored from a dump has another xmin.
    server_started_at timestamptz NOT NULL,
    timeline          text,
    PRIMARY KEY (namespace, subject)
) WITH (fillfactor = 50);

CREATE FUNCTION sagaflow.lasts(row_xmin xid, written_by text, server_started_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$ SELECT row_xmin::text = written_by AND server_started_at = pg_postmaster_start_time() $$;

-- It changes with each promotion, and so with each recovery to a point in time.
CREATE FUNCTION sagaflow.timeline() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);
EXCEPTION WHEN OTHERS THEN RETURN NULL; -- A standby cannot say, and nor can some managed servers.
END $$;

CREATE FUNCTION sagaflow.check_era(text, text, float8) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    PERFORM FROM sagaflow.eras
    WHERE namespace = $1 AND subject = $2 AND began_at = $3 AND sagaflow.lasts(xmin, written_by, server_started_at);
    IF NOT FOUND THEN
        RAISE 'it has been restarted, promoted or restored, so saga "%" must ask its participants', $2
            USING ERRCODE = 'SF002';
    END IF;
    RETURN true;
END $$;

-- A participant refuses a saga's commands from before this era, since their runs may have been lost.
CREATE TABLE sagaflow.fences (
    namespace text COLLATE "C" NOT NULL,
    saga      text COLLATE "C" NOT NULL,
    era       double precision NOT NULL,
    PRIMARY KEY (namespace, saga)
);

-- The lock waits for the writes that have not seen the fence, and holds up all others, so it is soon given up.
CREATE FUNCTION sagaflow.set_fence(text, text, float8) RETURNS void LANGUAGE plpgsql SET lock_timeout = '1s' AS $$ BEGIN
    -- A fence that is far in the future came from a wrong clock.
    PERFORM FROM sagaflow.fences
    WHERE namespace = $1 AND saga = $2 AND (era = $3 OR era BETWEEN $3 AND extract(epoch FROM now())::float8 + 60);
    IF NOT FOUND THEN
        PERFORM pg_advisory_xact_lock(8314040055130517369);
        INSERT INTO sagaflow.fences VALUES ($1, $2, $3) ON CONFLICT (namespace, saga) DO UPDATE SET era = $3;
    END IF;
END $$;

-- A participant on the orchestrators' own database need not wait to be told of a new era.
-- It is plain SQL that returns a set, so the planner makes it part of the query that uses it.
CREATE FUNCTION sagaflow.later_eras(text, text, float8) RETURNS SETOF float8 LANGUAGE sql STABLE AS $$
    SELECT era FROM sagaflow.fences WHERE namespace = $1 AND saga = $2 AND era > $3
    UNION ALL SELECT began_at FROM sagaflow.eras WHERE namespace = $1 AND subject = $2 AND began_at > $3
$$;

CREATE FUNCTION sagaflow.is_fenced(text, text, float8) RETURNS SETOF boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM sagaflow.later_eras($1, $2, $3))
$$;

CREATE FUNCTION sagaflow.read_records(text, text[])
RETURNS TABLE (key text, record text, written_at float8, pruned_before float8) LANGUAGE sql STABLE AS $$
    -- LIMIT keeps this one index look-up per key, whatever the planner last learnt of the table's size.
    SELECT wanted.key, found.record, found.written_at,
        (SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1)
    FROM unnest($2) AS wanted (key) LEFT JOIN LATERAL (
        SELECT record, written_at FROM sagaflow.inbox WHERE inbox.key = wanted.key AND namespace = $1 LIMIT 1
    ) AS found ON true
$$;

-- `follows` is the `written_at` of the copy from which the new record was made. `saga` and `era` are those of the
-- command, if the write takes one on.
CREATE FUNCTION sagaflow.write_records(
    text, text[], text[], int[], float8[], text[], float8[], float8[], float8[], text[], float8[]
) RETURNS SETOF text LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$ BEGIN
    -- A fence waits for this lock, so whatever has not seen the fence is committed before the records are listed.
    PERFORM pg_advisory_xact_lock_shared(8314040055130517369);
    IF current_setting('transaction_isolation') NOT LIKE 'read%' THEN
        -- A snapshot cannot see a later fence, but it conflicts with one here.
        INSERT INTO sagaflow.fences SELECT DISTINCT $1, saga, 0 FROM unnest($10) AS saga WHERE saga IS NOT NULL
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN QUERY
    INSERT INTO sagaflow.inbox AS inbox (namespace, key, contract, revision, wake_at, record, sent_at, written_at)
    SELECT $1, key, contract, revision, wake_at, record, sent_at, written_at
    FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
        AS given (key, contract, revision, wake_at, record, sent_at, written_at, follows, saga, era)
    WHERE CASE
        WHEN era IS NOT NULL AND EXISTS (SELECT FROM sagaflow.later_eras($1, given.saga, given.era)) THEN false
        -- A first record must not take the place of one that may have been pruned.
        WHEN revision = 1
            THEN sent_at >= coalesce((SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1), 0)
        WHEN follows IS NULL THEN true
        ELSE follows = (SELECT written_at FROM sagaflow.inbox WHERE key = given.key AND namespace = $1)
    END
    ON CONFLICT (key, namespace) DO UPDATE
        SET revision = excluded.revision, wake_at = excluded.wake_at, record = excluded.record,
            sent_at = greatest(inbox.sent_at, excluded.sent_at), written_at = excluded.written_at
        WHERE inbox.revision = excluded.revision - 1
    RETURNING key;
END $$;

-- The release before calls this one.
CREATE OR REPLACE FUNCTION sagaflow.write_records(text, text[], text[], int[], float8[], text[], float8[])
RETURNS SETOF text LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY SELECT * FROM sagaflow.write_records($1, $2, $3, $4, $5, $6, $7, NULL, NULL, NULL, NULL);
END $$;

-- A process of the release before takes the watermark from its own clock, and prunes only below what is stored.
CREATE FUNCTION sagaflow.refuse_future_watermark() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'the watermark % is in the future, so this process''s clock is wrong. Set it right, or upgrade sagaflow',
        to_timestamp(NEW.pruned_before);
END $$;
CREATE TRIGGER watermark_is_past BEFORE INSERT OR UPDATE ON sagaflow.watermarks FOR EACH ROW
    WHEN (NEW.pruned_before > extract(epoch FROM clock_timestamp())::float8 + 1)
    EXECUTE FUNCTION sagaflow.refuse_future_watermark();

-- Each change leaves a dead entry in an index of timers, and every poll reads past those until they are vacuumed.
-- By default that waits for a fifth of the table to be dead, and passes over the indexes if few pages have dead rows.
ALTER TABLE sagaflow.runs SET (
    autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0.001, vacuum_index_cleanup = on
);
ALTER TABLE sagaflow.inbox SET (
    autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0.001, vacuum_index_cleanup = on
);
ALTER TABLE sagaflow.outbox SET (autovacuum_vacuum_scale_factor = 0.001, vacuum_index_cleanup = on);
ALTER TABLE sagaflow.locks SET (autovacuum_vacuum_scale_factor = 0.001, vacuum_index_cleanup = on);

-- Every change of a run moves an indexed timer, so spare room on its page saves no index entry.
ALTER TABLE sagaflow.runs RESET (fillfactor);

-- How far the participant has got in each queue of commands. Processes of earlier releases ignore it.
CREATE TABLE sagaflow.backlogs (
    namespace text NOT NULL,
    queue     text NOT NULL,
    revision  bigint NOT NULL,
    backlog   text NOT NULL,
    PRIMARY KEY (namespace, queue)
);

-- Each plan that a run has had, under its hash. A deploy adds at most a row for each saga, so they are not pruned.
CREATE TABLE sagaflow.plans (
    id   text COLLATE "C" PRIMARY KEY,
    plan text NOT NULL
);

-- Roles were granted only the tables that existed then. Whoever can move runs or write records needs the new tables
-- too, and whoever can read or write the journal needs as much on the plans, which used to be in it.
DO $$ DECLARE who text; what text; tables text; BEGIN
    FOR who, what, tables IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, needs, added
        FROM (VALUES
            ('runs', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE', 'sagaflow.backlogs, sagaflow.eras, sagaflow.fences'),
            ('inbox', 'UPDATE', 'SELECT, INSERT, UPDATE, DELETE', 'sagaflow.backlogs, sagaflow.eras, sagaflow.fences'),
            ('journal', 'SELECT', 'SELECT', 'sagaflow.plans'),
            ('journal', 'INSERT', 'INSERT', 'sagaflow.plans')
        ) AS rule (existing, has, needs, added)
        JOIN pg_class ON oid = ('sagaflow.' || existing)::regclass
        JOIN aclexplode(coalesce(relacl, acldefault('r', relowner))) ON privilege_type = has
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', what, tables, who);
    END LOOP;
END $$;
