-- The same changes as on PostgreSQL, whose script explains them.
ALTER TABLE sagaflow_outbox ADD COLUMN run_id text;
ALTER TABLE sagaflow_outbox ADD COLUMN about text;
CREATE INDEX sagaflow_outbox_about ON sagaflow_outbox (about) WHERE about IS NOT NULL;
CREATE INDEX sagaflow_outbox_due ON sagaflow_outbox (taken_until, id);

ALTER TABLE sagaflow_runs ADD COLUMN written_at real;
ALTER TABLE sagaflow_journal ADD COLUMN written_at real;

-- SQLite cannot change a primary key in place.
CREATE TABLE sagaflow_new_inbox (
    key       text NOT NULL,
    namespace text NOT NULL,
    contract  text NOT NULL,
    revision  integer NOT NULL,
    wake_at   real,
    sent_at   real NOT NULL,
    record    text NOT NULL,
    PRIMARY KEY (key, namespace)
);
INSERT INTO sagaflow_new_inbox SELECT key, namespace, contract, revision, wake_at, sent_at, record FROM sagaflow_inbox;
DROP TABLE sagaflow_inbox;
ALTER TABLE sagaflow_new_inbox RENAME TO sagaflow_inbox;
CREATE INDEX sagaflow_inbox_oldest ON sagaflow_inbox (sent_at);
CREATE INDEX sagaflow_inbox_due ON sagaflow_inbox (contract, wake_at) WHERE wake_at IS NOT NULL;
ALTER TABLE sagaflow_inbox ADD COLUMN written_at real;

-- How far the participant has got in each queue of commands.
CREATE TABLE sagaflow_backlogs (
    namespace text NOT NULL,
    queue     text NOT NULL,
    revision  integer NOT NULL,
    backlog   text NOT NULL,
    PRIMARY KEY (namespace, queue)
);

CREATE TABLE sagaflow_plans (
    id   text PRIMARY KEY,
    plan text NOT NULL
);
