SELECT sagaflow.set_fence($1::text, $2::text, $3::float8)
