-- Onceward's store, version 1, for PostgreSQL. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS "sample_claims" (
    digest     bytea  PRIMARY KEY,
    expires_at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS "sample_claims_expiry" ON "sample_claims" (expires_at);

CREATE TABLE IF NOT EXISTS "sample_records" (
    digest     bytea  PRIMARY KEY,
    expires_at bigint NOT NULL,
    tally      bigint NOT NULL,
    content    bytea  NOT NULL
);
CREATE INDEX IF NOT EXISTS "sample_records_expiry" ON "sample_records" (expires_at);

CREATE TABLE IF NOT EXISTS "sample_schema" (
    part       text    PRIMARY KEY,
    version    integer NOT NULL,
    created_at bigint  NOT NULL
);
INSERT INTO "sample_schema" (part, version, created_at)
VALUES ('store', 1, floor(extract(epoch FROM statement_timestamp()) * 1000))
ON CONFLICT DO NOTHING;

INSERT INTO sample_claims (digest, expires_at) VALUES (decode('30313233343536373839616263646566', 'hex'), 4000000000000);
INSERT INTO sample_records (digest, expires_at, tally, content) VALUES (decode('30313233343536373839616263646566', 'hex'), 4000000000000, 2, decode('610062', 'hex'));
