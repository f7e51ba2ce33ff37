-- The rows travel as one JSON argument, so that the statement is prepared once.
-- name: insert
INSERT INTO "onceward_audit" (id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at)
SELECT decode(r->>0, 'hex'), decode(r->>1, 'hex'), decode(r->>2, 'hex'), decode(r->>3, 'hex'), decode(r->>4, 'hex'),
       r->>5, (r->>6)::bigint, (r->>7)::bigint, (r->>8)::bigint
FROM jsonb_array_elements($1::text::jsonb) AS r
ON CONFLICT DO NOTHING

-- name: sweep
DELETE FROM "onceward_audit" WHERE id = ANY (ARRAY(
    SELECT id FROM "onceward_audit" WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2 FOR UPDATE SKIP LOCKED
))
