UPDATE sagaflow.migrations SET extended_to = {} WHERE version = (SELECT max(version) FROM sagaflow.migrations);
