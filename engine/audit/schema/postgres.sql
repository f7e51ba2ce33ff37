-- Onceward's audit trail, version 1, for PostgreSQL. The entry's times are Unix microseconds.
-- Names are bytes, since a request may hold anything.

CREATE TABLE IF NOT EXISTS "onceward_audit" (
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
CREATE INDEX IF NOT EXISTS "onceward_audit_tenant" ON "onceward_audit" (tenant, id);
CREATE INDEX IF NOT EXISTS "onceward_audit_client" ON "onceward_audit" (client, tenant, id);
CREATE INDEX IF NOT EXISTS "onceward_audit_expiry" ON "onceward_audit" (expires_at);

CREATE TABLE IF NOT EXISTS "onceward_schema" (
    part       text    PRIMARY KEY,
    version    integer NOT NULL,
    created_at bigint  NOT NULL
);
INSERT INTO "onceward_schema" (part, version, created_at)
VALUES ('audit', 1, floor(extract(epoch FROM statement_timestamp()) * 1000))
ON CONFLICT DO NOTHING;
