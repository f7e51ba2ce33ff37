-- Onceward's store, version 1, for MySQL and MariaDB. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS `onceward_claims` (
    digest     BINARY(16) NOT NULL PRIMARY KEY,
    expires_at BIGINT     NOT NULL,
    INDEX expiry (expires_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS `onceward_records` (
    digest     BINARY(16) NOT NULL PRIMARY KEY,
    expires_at BIGINT     NOT NULL,
    tally      BIGINT     NOT NULL,
    content    MEDIUMBLOB NOT NULL,
    INDEX expiry (expires_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS `onceward_schema` (
    part       VARCHAR(32) NOT NULL PRIMARY KEY,
    version    INT         NOT NULL,
    created_at BIGINT      NOT NULL
) ENGINE = InnoDB;
INSERT INTO `onceward_schema` (part, version, created_at)
VALUES ('store', 1, TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)
ON DUPLICATE KEY UPDATE part = part;
