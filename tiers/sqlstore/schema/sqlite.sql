-- Onceward's store, version 1, for SQLite. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS "onceward_claims" (
    digest     BLOB    NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS "onceward_claims_expiry" ON "onceward_claims" (expires_at);

CREATE TABLE IF NOT EXISTS "onceward_records" (
    digest     BLOB    NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    tally      INTEGER NOT NULL,
    content    BLOB    NOT NULL
);
CREATE INDEX IF NOT EXISTS "onceward_records_expiry" ON "onceward_records" (expires_at);

CREATE TABLE IF NOT EXISTS "onceward_schema" (
    part       TEXT    NOT NULL PRIMARY KEY,
    version    INTEGER NOT NULL,
    created_at INTEGER NOT NULL
);
INSERT INTO "onceward_schema" (part, version, created_at)
VALUES ('store', 1, CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER))
ON CONFLICT DO NOTHING;
