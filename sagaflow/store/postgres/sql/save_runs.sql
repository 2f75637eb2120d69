-- Rows come sorted by id, so that two orchestrators lock them in the same order.
WITH given AS (
    SELECT * FROM unnest(
        $2::text[], $3::text[], $4::text[], $5::int[], $6::text[], $7::float8[], $8::int[], $9::text[], $10::text[],
        $11::text[], $12::float8[], $13::text[], $14::text[], $15::float8[], $16::text[], $17::text[],
        $18::float8[], $19::text[], $20::float8[], $21::float8[], $22::float8[], $23::text[], $24::text[],
        $25::text[]
    ) AS given (
        id, uid, saga, version, labels, started_at, revision, status, reason, step, wake_at, shape, parent_id,
        ended_at, awaiting, owed, reserved_until, head, written_at, follows, era, plan_id, plan, entry
    )
), saved AS (
    INSERT INTO sagaflow.runs AS runs (
        id, uid, saga, version, labels, started_at, revision, status, reason, step, wake_at, shape, parent_id,
        ended_at, awaiting, head, written_at, namespace
    )
    SELECT
        id, uid, saga, version, labels::jsonb, started_at, revision, status, reason, step, wake_at, shape, parent_id,
        ended_at, awaiting, head, written_at, $1
    FROM given
    -- A later revision needs the very row that it was made from, which a database that has lost commits may lack.
    WHERE (revision = 1 OR (
        SELECT given.follows IS NULL OR written_at = given.follows
        FROM sagaflow.runs WHERE id = given.id AND namespace = $1
    )) AND (
        SELECT count(sagaflow.check_era($1, saga, era)) >= 0
        FROM (SELECT DISTINCT saga, era FROM given WHERE era IS NOT NULL) AS sagas
    )
    ON CONFLICT (id, namespace) DO UPDATE
        SET revision = excluded.revision, status = excluded.status, reason = excluded.reason, step = excluded.step,
            wake_at = excluded.wake_at, shape = excluded.shape, ended_at = excluded.ended_at,
            awaiting = excluded.awaiting, head = excluded.head, written_at = excluded.written_at,
            -- These three change only when a lost run is given its input.
            version = excluded.version, labels = coalesce(excluded.labels, runs.labels), parent_id = excluded.parent_id
        WHERE runs.revision = excluded.revision - 1 AND runs.uid = excluded.uid
    RETURNING id
), journalled AS (
    -- Under IS TRUE the subquery is hashed once, however few rows the planner expects.
    INSERT INTO sagaflow.journal (uid, revision, written_at, entry)
    SELECT uid, revision, written_at, entry FROM given WHERE entry IS NOT NULL AND (id IN (SELECT id FROM saved)) IS TRUE
), planned AS (
    INSERT INTO sagaflow.plans (id, plan)
    SELECT DISTINCT ON (plan_id) plan_id, plan FROM given WHERE plan_id IS NOT NULL ORDER BY plan_id
    ON CONFLICT DO NOTHING
), owing AS (
    -- `owed` is a JSON array of message bodies. A run's rows get their ids in the order of that array.
    INSERT INTO sagaflow.outbox (namespace, saga, run_id, taken_until, body)
    SELECT $1, saga, id, reserved_until, message.body
    FROM given, json_array_elements_text(owed::json) WITH ORDINALITY AS message (body, place)
    WHERE owed IS NOT NULL AND (id IN (SELECT id FROM saved)) IS TRUE
    ORDER BY message.place
    RETURNING run_id, id
)
SELECT id, NULL::bigint FROM saved UNION ALL SELECT run_id, id FROM owing
