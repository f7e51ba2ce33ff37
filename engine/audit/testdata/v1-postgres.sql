-- Onceward's audit trail, version 1, for PostgreSQL. The entry's times are Unix microseconds.
-- Names are bytes, since a request may hold anything.

CREATE TABLE IF NOT EXISTS "sample_audit" (
    id         bytea  PRIMARY KEY,
    tenant     bytea  NOT NULL,
    client     bytea  NOT NULL,
    operation  bytea  NOT NULL,
    digest     bytea  NOT NULL,
    outcome    text   NOT NULL,
    arrived_at bigint NOT NULL,
    stamped_at bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS "sample_audit_tenant" ON "sample_audit" (tenant, id);
CREATE INDEX IF NOT EXISTS "sample_audit_client" ON "sample_audit" (client, tenant, id);
CREATE INDEX IF NOT EXISTS "sample_audit_expiry" ON "sample_audit" (expires_at);

CREATE TABLE IF NOT EXISTS "sample_schema" (
    part       text    PRIMARY KEY,
    version    integer NOT NULL,
    created_at bigint  NOT NULL
);
INSERT INTO "sample_schema" (part, version, created_at)
VALUES ('audit', 1, floor(extract(epoch FROM statement_timestamp()) * 1000))
ON CONFLICT DO NOTHING;

INSERT INTO sample_audit (id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at)
VALUES (decode('80066517289880000000000000000001', 'hex'), decode('62616e6b', 'hex'), decode('617070', 'hex'), decode('706179', 'hex'), decode('30313233343536373839616263646566', 'hex'),
    'replay', 1800000000000000, 1799999999000000, 4000000000000000);
