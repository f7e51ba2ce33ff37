-- Onceward's audit trail, version 1, for SQLite. The entry's times are Unix microseconds.
-- Names are bytes, since a request may hold anything.

CREATE TABLE IF NOT EXISTS "onceward_audit" (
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
CREATE INDEX IF NOT EXISTS "onceward_audit_tenant" ON "onceward_audit" (tenant, id);
CREATE INDEX IF NOT EXISTS "onceward_audit_client" ON "onceward_audit" (client, tenant, id);
CREATE INDEX IF NOT EXISTS "onceward_audit_expiry" ON "onceward_audit" (expires_at);

CREATE TABLE IF NOT EXISTS "onceward_schema" (
    part       TEXT    NOT NULL PRIMARY KEY,
    version    INTEGER NOT NULL,
    created_at INTEGER NOT NULL
);
INSERT INTO "onceward_schema" (part, version, created_at)
VALUES ('audit', 1, CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER))
ON CONFLICT DO NOTHING;
