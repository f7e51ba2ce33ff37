-- Onceward's store, version 1, for SQLite. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS "sample_claims" (
    digest     BLOB    NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS "sample_claims_expiry" ON "sample_claims" (expires_at);

CREATE TABLE IF NOT EXISTS "sample_records" (
    digest     BLOB    NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    tally      INTEGER NOT NULL,
    content    BLOB    NOT NULL
);
CREATE INDEX IF NOT EXISTS "sample_records_expiry" ON "sample_records" (expires_at);

CREATE TABLE IF NOT EXISTS "sample_schema" (
    part       TEXT    NOT NULL PRIMARY KEY,
    version    INTEGER NOT NULL,
    created_at INTEGER NOT NULL
);
INSERT INTO "sample_schema" (part, version, created_at)
VALUES ('store', 1, CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER))
ON CONFLICT DO NOTHING;

INSERT INTO sample_claims (digest, expires_at) VALUES (x'30313233343536373839616263646566', 4000000000000);
INSERT INTO sample_records (digest, expires_at, tally, content) VALUES (x'30313233343536373839616263646566', 4000000000000, 2, x'610062');
