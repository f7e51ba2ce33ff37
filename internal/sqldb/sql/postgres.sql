-- name: now
CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS bigint)

-- These last until the transaction ends, so the caller's pool is left as it was.
-- A plan cached while a table was empty would otherwise go on scanning all of it.
-- name: settings
set_config('lock_timeout', '20ms', true),
set_config('enable_seqscan', 'off', true),
set_config('jit', 'off', true),
CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END

-- name: begin
BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {settings}

-- name: commit
COMMIT

-- name: rollback
ROLLBACK

-- CREATE TABLE IF NOT EXISTS can fail when two sessions run it at once.
-- name: lock_schema
SELECT pg_advisory_xact_lock(8029464473161265764)

-- name: enter_shared
SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'

-- This fails in a transaction that an error has aborted.
-- name: leave_shared
SELECT 1

-- name: risks
SELECT 'fsync is off' WHERE current_setting('fsync') = 'off'

-- name: table_fault
SELECT 'is unlogged or temporary, so a crash empties it; use an ordinary table'
FROM pg_class WHERE oid = to_regclass(quote_ident($1)) AND relpersistence <> 'p'
