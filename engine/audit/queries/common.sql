-- A batch whose commit was in doubt is sent again, so known ids are passed over.
-- name: insert
INSERT INTO "onceward_audit" (id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at)
VALUES {list} ON CONFLICT DO NOTHING

-- An id begins with the time of arrival. The list holds the further conditions.
-- name: select
SELECT id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at
FROM "onceward_audit" WHERE id > $1 AND id < $2 AND expires_at > $3 {list} ORDER BY id LIMIT $4
