-- Times are seconds since 1970, by the clock of the process that wrote them. Documents are JSON kept as text,
-- because jsonb refuses NUL and rewrites numbers.
DO $$ BEGIN
    -- CREATE SCHEMA IF NOT EXISTS would need the right to create it even where an administrator has done so.
    IF to_regnamespace('sagaflow') IS NULL THEN CREATE SCHEMA sagaflow; END IF;
END $$;

CREATE TABLE sagaflow.migrations (
    version    integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Where each run stands. The row is replaced by compare-and-set on its revision.
CREATE TABLE sagaflow.runs (
    namespace  text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    uid        text COLLATE "C" NOT NULL,
    saga       text NOT NULL,
    version    integer NOT NULL,
    labels     jsonb,
    started_at double precision NOT NULL,
    revision   integer NOT NULL,
    status     text NOT NULL,
    reason     text,
    step       text,
    wake_at    double precision,
    shape      text NOT NULL,
    parent_id  text COLLATE "C",
    ended_at   double precision,
    awaiting   text, -- JSON: [contract, 1 if urgent, commands, first sent] for each queue that it waits on
    head       text NOT NULL,
    PRIMARY KEY (id, namespace),
    CONSTRAINT only_a_stopped_run_has_a_reason CHECK ((status = 'stopped') = (reason IS NOT NULL))
) WITH (fillfactor = 80);
CREATE INDEX runs_due ON sagaflow.runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_newest ON sagaflow.runs (started_at);
CREATE INDEX runs_ended ON sagaflow.runs (ended_at) INCLUDE (namespace, status, started_at) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_labelled ON sagaflow.runs USING gin (labels jsonb_path_ops) WHERE labels IS NOT NULL;
CREATE INDEX runs_live ON sagaflow.runs (status, started_at) WHERE ended_at IS NULL;

-- What each transition added: inputs, outcomes and history. Rows are only appended.
CREATE TABLE sagaflow.journal (
    uid      text COLLATE "C" NOT NULL,
    revision integer NOT NULL,
    entry    text NOT NULL,
    PRIMARY KEY (uid, revision)
);

-- The line for each lock. It changes only in the transaction that saves the runs, so the two always agree.
CREATE TABLE sagaflow.locks (
    ticket    bigint GENERATED ALWAYS AS IDENTITY,
    namespace text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL,
    run_id    text COLLATE "C" NOT NULL,
    epoch     integer NOT NULL,
    capacity  integer NOT NULL,
    version   text NOT NULL,
    state     text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'granted', 'held')),
    PRIMARY KEY (run_id, epoch, key, namespace)
);
CREATE INDEX locks_line ON sagaflow.locks (key, namespace, ticket);
CREATE INDEX locks_granted ON sagaflow.locks (ticket) WHERE state = 'granted';

-- A participant's record of one run, step and direction. The row is replaced by compare-and-set too.
CREATE TABLE sagaflow.inbox (
    key       text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    contract  text COLLATE "C" NOT NULL,
    revision  integer NOT NULL,
    wake_at   double precision,
    sent_at   double precision NOT NULL,
    record    text NOT NULL
);
CREATE INDEX inbox_oldest ON sagaflow.inbox (sent_at);
CREATE INDEX inbox_due ON sagaflow.inbox (contract, wake_at) WHERE wake_at IS NOT NULL;

-- Inbox records of steps first sent before this time may have been deleted.
CREATE TABLE sagaflow.watermarks (
    namespace     text COLLATE "C" PRIMARY KEY,
    pruned_before double precision NOT NULL
);

-- Starts that callers have committed with their own work, until a relay has published them.
CREATE TABLE sagaflow.outbox (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace   text NOT NULL,
    saga        text NOT NULL,
    taken_until double precision NOT NULL DEFAULT 0,
    body        text NOT NULL
);

-- The queues that processes on this database have used, since AMQP cannot list them.
CREATE TABLE sagaflow.queues (
    namespace text NOT NULL,
    name      text NOT NULL,
    kind      text NOT NULL,
    owner     text,
    subject   text NOT NULL,
    PRIMARY KEY (namespace, name)
);

-- Actions on many runs, and on dead letters. An action on one run is in that run's history.
CREATE TABLE sagaflow.audits (
    namespace text NOT NULL,
    id        text PRIMARY KEY,
    at        double precision NOT NULL,
    actor     text NOT NULL,
    what      text NOT NULL,
    why       text,
    outcome   text
);

-- The default compression of a large payload costs more than everything else that is done with it.
DO $$ BEGIN
    ALTER TABLE sagaflow.journal ALTER entry SET COMPRESSION lz4;
    ALTER TABLE sagaflow.inbox ALTER record SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- A server can be built without it.
END $$;

CREATE FUNCTION sagaflow.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    RAISE EXCEPTION 'a handler must not commit ctx.tx: sagaflow commits it together with the inbox record';
END $$;

-- Compare-and-set, which gives the keys that won. A function keeps its plan, even where it is called with no
-- prepared statement. Rows come sorted by key, so that two workers lock them in the same order.
CREATE FUNCTION sagaflow.write_records(text, text[], text[], int[], float8[], text[], float8[]) RETURNS SETOF text
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$ BEGIN RETURN QUERY
    INSERT INTO sagaflow.inbox AS inbox (namespace, key, contract, revision, wake_at, record, sent_at)
    SELECT $1, key, contract, revision, wake_at, record, sent_at
    FROM unnest($2, $3, $4, $5, $6, $7)
        AS given (key, contract, revision, wake_at, record, sent_at)
    -- A first record must not take the place of one that may have been pruned.
    WHERE revision > 1 OR sent_at >= coalesce((SELECT pruned_before FROM sagaflow.watermarks WHERE namespace = $1), 0)
    ON CONFLICT (key) DO UPDATE
        SET revision = excluded.revision, wake_at = excluded.wake_at, record = excluded.record,
            sent_at = greatest(inbox.sent_at, excluded.sent_at)
        WHERE inbox.revision = excluded.revision - 1
    RETURNING key;
END $$;
