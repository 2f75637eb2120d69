SELECT * FROM sagaflow.write_records(
    $1::text, $2::text[], $3::text[], $4::int[], $5::float8[], $6::text[], $7::float8[], $8::float8[], $9::float8[],
    $10::text[], $11::float8[]
)
