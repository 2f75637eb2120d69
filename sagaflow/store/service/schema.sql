CREATE TABLE IF NOT EXISTS sagaflow_inbox (
    `key`      varchar(300) NOT NULL,
    namespace  varchar(48) NOT NULL,
    contract   varchar(127) NOT NULL,
    revision   integer NOT NULL,
    wake_at    double,
    sent_at    double NOT NULL,
    written_at double,
    size       integer NOT NULL,
    record     {text} NOT NULL,
    PRIMARY KEY (`key`, namespace){indexes}
){options};

CREATE TABLE IF NOT EXISTS sagaflow_outbox (
    id          {serial},
    namespace   varchar(48) NOT NULL,
    saga        varchar(127) NOT NULL,
    run_id      varchar(200),
    about       varchar(200),
    taken_until double NOT NULL DEFAULT 0,
    body        {text} NOT NULL{indexes}
){options};

CREATE TABLE IF NOT EXISTS sagaflow_marks (
    subject   varchar(63) NOT NULL,
    namespace varchar(48) NOT NULL,
    at        double NOT NULL,
    PRIMARY KEY (namespace, subject){indexes}
){options};

CREATE TABLE IF NOT EXISTS sagaflow_queues (
    name      varchar(255) NOT NULL,
    namespace varchar(48) NOT NULL,
    kind      varchar(16) NOT NULL,
    owner     varchar(63),
    subject   varchar(127) NOT NULL,
    PRIMARY KEY (namespace, name){indexes}
){options};
