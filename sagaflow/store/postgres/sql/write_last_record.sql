-- It goes in one message with the commit. A write that loses divides by zero, which stops the commit.
SAVEPOINT sagaflow_last;
SELECT 1 / count(*) FROM sagaflow.write_records(
    {}, ARRAY[{}], ARRAY[{}], ARRAY[{}], ARRAY[{}]::float8[], ARRAY[{}], ARRAY[{}]::float8[],
    ARRAY[{}]::float8[], ARRAY[{}]::float8[], ARRAY[{}]::text[], ARRAY[{}]::float8[]
);
