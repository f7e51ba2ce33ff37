-- name: now
CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER)

-- name: file
SELECT file FROM pragma_database_list WHERE name = 'main'

-- name: read_wait
PRAGMA busy_timeout

-- name: set_wait
PRAGMA busy_timeout = {list}

-- name: begin
BEGIN IMMEDIATE

-- name: commit
COMMIT

-- name: rollback
ROLLBACK

-- This changes nothing, but takes the write lock as BEGIN IMMEDIATE would.
-- name: lock_database
DELETE FROM "onceward_schema" WHERE 0

-- The savepoint vanishes if the transaction ends early.
-- name: enter_shared
SAVEPOINT onceward

-- name: leave_shared
RELEASE SAVEPOINT onceward

-- name: risks
SELECT 'synchronous is below FULL' FROM pragma_synchronous WHERE synchronous < 2
UNION ALL
SELECT 'journal_mode is ' || journal_mode FROM pragma_journal_mode WHERE journal_mode IN ('off', 'memory')
