SELECT * FROM sagaflow.is_fenced($1::text, $2::text, $3::float8)
