-- The tables of the SQLite store, in a schema of their own. `format` is filled by whoever runs this.
CREATE TABLE format (version integer PRIMARY KEY);
CREATE TABLE heads (model text PRIMARY KEY, epoch text, sequence bigint, token text);
CREATE TABLE tables (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, model text, name text, UNIQUE (model, name));
CREATE TABLE positions (
    model text, stream text, "offset" bigint, identity text, PRIMARY KEY (model, stream));
CREATE TABLE log (
    model text, sequence bigint, first_byte bigint, entry bytea, PRIMARY KEY (model, sequence));
CREATE INDEX log_by_age ON log (model, first_byte);

-- A lease need not outlive a crash, so taking one need not wait for the disk.
CREATE UNLOGGED TABLE turns (
    model text, role text, writer text, until double precision, PRIMARY KEY (model, role));

-- Spare room in each page lets a count be updated without a new entry in the index.
CREATE TABLE rows (table_id integer, key bytea, value bytea, tag bytea)
    WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.05);

-- An index refuses an entry of over 2,704 bytes, and a key may be longer.
CREATE FUNCTION indexed(key bytea) RETURNS bytea IMMUTABLE LANGUAGE sql
    RETURN CASE WHEN length(key) <= 1024 THEN key ELSE substr(key, 1, 1024) || sha256(key) END;
CREATE UNIQUE INDEX rows_by_key ON rows (table_id, indexed(key));
CREATE INDEX rows_by_tag ON rows (tag) WHERE tag IS NOT NULL;

-- Without a primary key, a publication of all tables would otherwise forbid updates.
ALTER TABLE rows REPLICA IDENTITY FULL;

-- Compression would take longer than the write, while other writers wait.
ALTER TABLE rows ALTER value SET STORAGE EXTERNAL;
ALTER TABLE log ALTER entry SET STORAGE EXTERNAL;

-- The planner's statistics hold samples of a column, which an erasure would not reach.
ALTER TABLE rows ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0, ALTER tag SET STATISTICS 0;
ALTER INDEX rows_by_key ALTER 2 SET STATISTICS 0;
ALTER TABLE log ALTER entry SET STATISTICS 0;
