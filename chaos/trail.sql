-- Every change that a service commits to its own tables, with its time. An undo would otherwise erase the evidence.
CREATE TABLE trail (
    run_id text NOT NULL,
    what   text NOT NULL,
    at     float8 NOT NULL DEFAULT extract(epoch FROM clock_timestamp())
);

CREATE FUNCTION leave_trail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO trail (run_id, what) VALUES (to_jsonb(coalesce(NEW, OLD)) ->> TG_ARGV[0], TG_ARGV[1]);
    RETURN NULL;
END $$;

CREATE TRIGGER reserved AFTER INSERT ON reservations FOR EACH ROW EXECUTE FUNCTION leave_trail('run_id', 'reserve');
CREATE TRIGGER released AFTER DELETE ON reservations FOR EACH ROW EXECUTE FUNCTION leave_trail('run_id', 'release');
CREATE TRIGGER opened AFTER INSERT ON sales FOR EACH ROW EXECUTE FUNCTION leave_trail('id', 'open');
CREATE TRIGGER rejected AFTER UPDATE ON sales FOR EACH ROW EXECUTE FUNCTION leave_trail('id', 'reject');
CREATE TRIGGER shipped AFTER INSERT ON parcels FOR EACH ROW EXECUTE FUNCTION leave_trail('run_id', 'ship');
CREATE TRIGGER mailed AFTER INSERT ON mail FOR EACH ROW EXECUTE FUNCTION leave_trail('run_id', 'mail');
CREATE TRIGGER sold_out AFTER UPDATE ON stock FOR EACH ROW WHEN (NEW.available = 0)
    EXECUTE FUNCTION leave_trail('sku', 'sold out');

INSERT INTO stock SELECT 'common-' || n, 1000, 1000000, 1000000 FROM generate_series(0, 499) AS n;
INSERT INTO stock SELECT 'rare-' || n, 1000, 1, 1 FROM generate_series(0, 199) AS n;
