SELECT current_setting('server_version'), current_setting('server_version_num')::int, current_setting('fsync'),
    current_setting('synchronous_commit'), current_setting('server_encoding'), pg_is_in_recovery(),
    extract(epoch FROM clock_timestamp())::float8
