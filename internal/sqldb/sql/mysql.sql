-- UNIX_TIMESTAMP(NOW()) would go through the session's time zone.
-- name: now
(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)

-- name: version
SELECT VERSION()

-- This level takes no gap locks, which would hold up unrelated keys.
-- name: isolate
SET TRANSACTION ISOLATION LEVEL READ COMMITTED

-- name: begin
START TRANSACTION

-- The long forms override completion_type.
-- name: commit
COMMIT AND NO CHAIN NO RELEASE

-- name: rollback
ROLLBACK AND NO CHAIN NO RELEASE

-- MariaDB only.
-- name: without_waiting
SET STATEMENT innodb_lock_wait_timeout = 0 FOR

-- MySQL has only a session setting, and one second is its least.
-- name: shorten_wait
SET @onceward_wait = @@SESSION.innodb_lock_wait_timeout, SESSION innodb_lock_wait_timeout = 1

-- name: restore_wait
SET SESSION innodb_lock_wait_timeout = @onceward_wait

-- A deadlock ends the transaction. With autocommit on, each statement that
-- followed would then be committed by itself.
-- name: suspend_autocommit
SET @onceward_autocommit = @@SESSION.autocommit, SESSION autocommit = 0

-- name: restore_autocommit
SET SESSION autocommit = @onceward_autocommit

-- The savepoint vanishes if the transaction ends early.
-- name: enter_shared
SAVEPOINT onceward

-- name: leave_shared
RELEASE SAVEPOINT onceward

-- name: risks
SELECT 'innodb_flush_log_at_trx_commit is not 1' FROM DUAL WHERE @@innodb_flush_log_at_trx_commit NOT IN (1, 3)

-- name: table_fault
SELECT 'does not use InnoDB, so it cannot roll back; run ALTER TABLE with ENGINE=InnoDB'
FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = $1 AND engine <> 'InnoDB'
