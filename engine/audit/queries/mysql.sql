-- name: insert
INSERT INTO "onceward_audit" (id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at)
VALUES {list} ON DUPLICATE KEY UPDATE id = id

-- name: sweep
DELETE FROM "onceward_audit" WHERE expires_at <= $1 ORDER BY expires_at, id LIMIT $2
