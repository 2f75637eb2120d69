-- How far the participant has got in each queue of commands.
CREATE TABLE sagaflow_backlogs (
    namespace text NOT NULL,
    queue     text NOT NULL,
    revision  integer NOT NULL,
    backlog   text NOT NULL,
    PRIMARY KEY (namespace, queue)
);
