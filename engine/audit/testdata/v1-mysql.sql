-- Onceward's audit trail, version 1, for MySQL and MariaDB. The entry's times are Unix
-- microseconds. Names are bytes, since a request may hold anything.

CREATE TABLE IF NOT EXISTS `sample_audit` (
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

CREATE TABLE IF NOT EXISTS `sample_schema` (
    part       VARCHAR(32) NOT NULL PRIMARY KEY,
    version    INT         NOT NULL,
    created_at BIGINT      NOT NULL
) ENGINE = InnoDB;
INSERT INTO `sample_schema` (part, version, created_at)
VALUES ('audit', 1, TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)
ON DUPLICATE KEY UPDATE part = part;

INSERT INTO sample_audit (id, tenant, client, operation, digest, outcome, arrived_at, stamped_at, expires_at)
VALUES (x'80066517289880000000000000000001', x'62616e6b', x'617070', x'706179', x'30313233343536373839616263646566',
    'replay', 1800000000000000, 1799999999000000, 4000000000000000);
