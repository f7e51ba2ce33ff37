-- name: sweep
DELETE FROM "onceward_audit" WHERE id IN (
    SELECT id FROM "onceward_audit" WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2
)
