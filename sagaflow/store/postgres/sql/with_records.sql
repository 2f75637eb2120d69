-- This follows save_runs.sql in one statement. If any run or record loses, it divides by zero, and nothing is stored.
UNION ALL SELECT NULL, NULL WHERE 0 = 1 / (
    (SELECT count(*) FROM saved) = cardinality($2) AND cardinality($24::text[]) = (
        SELECT count(*) FROM sagaflow.write_records(
            $1, $24, $25::text[], $26::int[], $27::float8[], $28::text[], $29::float8[], $30::float8[], $31::float8[],
            $32::text[], $33::float8[]
        )
    )
)::int
