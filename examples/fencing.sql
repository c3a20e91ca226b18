-- A PostgreSQL table whose rows refuse a holder that has been overtaken, such as one that was frozen and lost its lock.
-- Every write must set fencing_token to $DISTLOCK_FENCING_TOKEN:
--   INSERT INTO reports VALUES ('daily', 'text', 1798797600123)
--   ON CONFLICT (name) DO UPDATE SET body = excluded.body, fencing_token = excluded.fencing_token;
CREATE TABLE reports (
    name          text PRIMARY KEY,
    body          text NOT NULL,
    fencing_token bigint NOT NULL
);

CREATE FUNCTION refuse_stale_token() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'stale fencing token %: the row was written under %', NEW.fencing_token, OLD.fencing_token;
END
$$;

-- An equal token passes, as one holder may write many times.
CREATE TRIGGER fence BEFORE UPDATE ON reports
    FOR EACH ROW WHEN (NEW.fencing_token < OLD.fencing_token) EXECUTE FUNCTION refuse_stale_token();
