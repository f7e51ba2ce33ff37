-- Onceward's audit trail, version 1, for MySQL and MariaDB. The entry's times are Unix
-- microseconds. Names are bytes, since a request may hold anything.

CREATE TABLE IF NOT EXISTS `onceward_audit` (
    id         BINARY(16)      NOT NULL PRIMARY KEY,
    tenant     VARBINARY(1024) NOT NULL,
    client     VARBINARY(1024) NOT NULL,
    operation  VARBINARY(1024) NOT NULL,
    digest     BINARY(16)      NOT NULL,
    outcome    VARCHAR(32)     NOT NULL,
    arrived_at BIGINT          NOT NULL,
    stamped_at BIGINT          NOT NULL,
    expires_at BIGINT          NOT NULL,
    INDEX by_tenant (tenant, id),
    INDEX by_client (client, tenant, id),
    INDEX expiry (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS `onceward_schema` (
    part       VARCHAR(32) NOT NULL PRIMARY KEY,
    version    INT         NOT NULL,
    created_at BIGINT      NOT NULL
) ENGINE = InnoDB;
INSERT INTO `onceward_schema` (part, version, created_at)
VALUES ('audit', 1, TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)
ON DUPLICATE KEY UPDATE part = part;
