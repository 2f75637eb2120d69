SELECT EXISTS (SELECT FROM sagaflow.later_eras($1::text, $2::text, $3::float8))
