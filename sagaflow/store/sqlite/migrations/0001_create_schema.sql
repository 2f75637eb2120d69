-- The same tables as on PostgreSQL, whose script explains them, and two that stand in for the broker.
CREATE TABLE sagaflow_migrations (version integer PRIMARY KEY);

CREATE TABLE sagaflow_runs (
    namespace  text NOT NULL,
    id         text NOT NULL,
    uid        text NOT NULL,
    saga       text NOT NULL,
    version    integer NOT NULL,
    labels     text,
    started_at real NOT NULL,
    revision   integer NOT NULL,
    status     text NOT NULL,
    reason     text,
    step       text,
    wake_at    real,
    shape      text NOT NULL,
    parent_id  text,
    ended_at   real,
    awaiting   text,
    head       text NOT NULL,
    PRIMARY KEY (id, namespace),
    CONSTRAINT only_a_stopped_run_has_a_reason CHECK ((status = 'stopped') = (reason IS NOT NULL))
);
CREATE INDEX sagaflow_runs_due ON sagaflow_runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX sagaflow_runs_ended ON sagaflow_runs (ended_at);
CREATE INDEX sagaflow_runs_newest ON sagaflow_runs (started_at);

CREATE TABLE sagaflow_journal (
    uid      text NOT NULL,
    revision integer NOT NULL,
    entry    text NOT NULL,
    PRIMARY KEY (uid, revision)
);

CREATE TRIGGER sagaflow_journal_goes_with_its_run AFTER DELETE ON sagaflow_runs BEGIN
    DELETE FROM sagaflow_journal WHERE uid = old.uid;
END;

CREATE TABLE sagaflow_locks (
    ticket    integer PRIMARY KEY,
    namespace text NOT NULL,
    key       text NOT NULL,
    run_id    text NOT NULL,
    epoch     integer NOT NULL,
    capacity  integer NOT NULL,
    version   text NOT NULL,
    state     text NOT NULL DEFAULT 'waiting',
    UNIQUE (run_id, epoch, key, namespace)
);
CREATE INDEX sagaflow_locks_line ON sagaflow_locks (key, namespace);
CREATE INDEX sagaflow_locks_granted ON sagaflow_locks (state) WHERE state = 'granted';

CREATE TABLE sagaflow_inbox (
    key       text PRIMARY KEY,
    namespace text NOT NULL,
    contract  text NOT NULL,
    revision  integer NOT NULL,
    wake_at   real,
    sent_at   real NOT NULL,
    record    text NOT NULL
);
CREATE INDEX sagaflow_inbox_oldest ON sagaflow_inbox (sent_at);
CREATE INDEX sagaflow_inbox_due ON sagaflow_inbox (contract, wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE sagaflow_watermarks (namespace text PRIMARY KEY, pruned_before real NOT NULL);

CREATE TABLE sagaflow_outbox (
    id integer PRIMARY KEY AUTOINCREMENT, namespace text NOT NULL, saga text NOT NULL,
    taken_until real NOT NULL DEFAULT 0, body text NOT NULL
);

CREATE TABLE sagaflow_queues (
    namespace text NOT NULL, name text NOT NULL, kind text NOT NULL, owner text, subject text NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE sagaflow_audits (
    namespace text NOT NULL, id text PRIMARY KEY, at real NOT NULL, actor text NOT NULL, what text NOT NULL,
    why text, outcome text
);

CREATE TABLE sagaflow_bindings (
    exchange text NOT NULL,
    key      text NOT NULL,
    queue    text NOT NULL,
    consumed integer NOT NULL DEFAULT 0,
    PRIMARY KEY (exchange, key, queue)
);

-- Ids are never reused, so a consumer can ask for what came after the last one that it saw.
CREATE TABLE sagaflow_messages (
    id         integer PRIMARY KEY AUTOINCREMENT,
    queue      text NOT NULL,
    exchange   text NOT NULL,
    key        text NOT NULL,
    expires_at real,
    headers    text,
    body       blob NOT NULL
);
CREATE INDEX sagaflow_messages_by_queue ON sagaflow_messages (queue);
CREATE INDEX sagaflow_messages_expiring ON sagaflow_messages (expires_at) WHERE expires_at IS NOT NULL;
