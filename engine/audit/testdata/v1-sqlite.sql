-- Onceward's audit trail, version 1, for SQLite. The entry's times are Unix microseconds.
-- Names are bytes, since a request may hold anything.

CREATE TABLE IF NOT EXISTS "sample_audit" (
    id         BLOB    NOT NULL PRIMARY KEY,
    tenant     BLOB    NOT NULL,
    client     BLOB    NOT NULL,
    operation  BLOB    NOT NULL,
    digest     BLOB    NOT NULL,
    outcome    TEXT    NOT NULL,
    arrived_at INTEGER NOT NULL,
    stamped_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS "sample_audit_tenant" ON "sample_audit" (tenant, id);
CREATE INDEX IF NOT EXISTS "sample_audit_client" ON "sample_audit" (client, tenant, id);
CREATE INDEX IF NOT EXISTS "sample_audit_expiry" ON "sample_audit" (expires_at);

CREATE TABLE IF NOT EXISTS "sample_schema" (
    part       TEXT    NOT NULL PRIMARY KEY,
    version    INTEGER NOT NULL,
    created_at INTEGER NOT NULL
);
INSERT INTO "sample_schema" (part, version, created_at)
VALUES ('audit', 1, CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER))
ON CONFLICT DO NOTHING;

INSERT INTO sample_audit (id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at)
VALUES (x'80066517289880000000000000000001', x'62616e6b', x'617070', x'706179', x'30313233343536373839616263646566',
    'replay', 1800000000000000, 1799999999000000, 4000000000000000);
