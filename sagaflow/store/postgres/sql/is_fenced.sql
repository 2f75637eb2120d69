SELECT sagaflow.is_fenced($1, $2, $3)
