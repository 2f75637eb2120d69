SELECT * FROM sagaflow.read_records($1::text, $2::text[])
