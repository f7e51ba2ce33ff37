-- name: schema_version
SELECT version, created_at FROM "onceward_schema" WHERE part = $1

-- name: probe_table
SELECT 1 FROM "{table}" WHERE 1 = 0
