-- This follows save_runs.sql in one statement. If any run or record loses, it divides by zero, and nothing is stored.
UNION ALL SELECT NULL, NULL WHERE 0 = 1 / (
    (SELECT count(*) FROM saved) = cardinality($2) AND cardinality($26::text[]) = (
        SELECT count(*) FROM sagaflow.write_records(
            $1, $26, $27::text[], $28::int[], $29::float8[], $30::text[], $31::float8[], $32::float8[], $33::float8[],
            $34::text[], $35::float8[]
        )
    )
)::int
