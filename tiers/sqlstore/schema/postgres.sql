-- Onceward's store, version 1, for PostgreSQL. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS "onceward_claims" (
    digest     bytea  PRIMARY KEY,
    expires_at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS "onceward_claims_expiry" ON "onceward_claims" (expires_at);

CREATE TABLE IF NOT EXISTS "onceward_records" (
    digest     bytea  PRIMARY KEY,
    expires_at bigint NOT NULL,
    tally      bigint NOT NULL,
    content    bytea  NOT NULL
);
CREATE INDEX IF NOT EXISTS "onceward_records_expiry" ON "onceward_records" (expires_at);

CREATE TABLE IF NOT EXISTS "onceward_schema" (
    part       text    PRIMARY KEY,
    version    integer NOT NULL,
    created_at bigint  NOT NULL
);
INSERT INTO "onceward_schema" (part, version, created_at)
VALUES ('store', 1, floor(extract(epoch FROM statement_timestamp()) * 1000))
ON CONFLICT DO NOTHING;
