-- insert
START TRANSACTION;
INSERT INTO nacos_partition_leases (id, counter) VALUES (255, 0);
INSERT INTO nacos_partition_nodes (id, joined, profile, stats) VALUES (255, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000), _utf8mb4 X'7b226c656173655f6d73223a353030302c2261646472657373223a6e756c6c2c22776569676874223a312e302c2276696577223a6e756c6c2c226c6162656c223a7b22686f7374223a6e756c6c2c22696e7374616e6365223a307d7d', '{}');
COMMIT

-- renewal
START TRANSACTION;
UPDATE nacos_partition_leases SET counter = 3, reserved = NULL WHERE id = 255 AND counter BETWEEN 0 AND 2;
UPDATE nacos_partition_nodes SET profile = _utf8mb4 X'7b226c656173655f6d73223a353030302c2261646472657373223a6e756c6c2c22776569676874223a312e302c2276696577223a6e756c6c2c226c6162656c223a7b22686f7374223a6e756c6c2c22696e7374616e6365223a307d7d', stats = _utf8mb4 X'7b7d' WHERE id = 255;
COMMIT;
SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, CASE WHEN l.counter < 0 THEN l.reserved END FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id

-- renewal
START TRANSACTION;
UPDATE nacos_partition_leases SET counter = 3, reserved = _utf8mb4 X'7b2237223a7b2266696e6765727072696e74223a312c226475726174696f6e5f6d73223a33303030302c22756e697473223a5b355d2c22616765735f73656373223a5b325d7d7d', reserved_at = (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) WHERE id = 255 AND counter BETWEEN 0 AND 2;
UPDATE nacos_partition_nodes SET profile = _utf8mb4 X'7b226c656173655f6d73223a353030302c2261646472657373223a6e756c6c2c22776569676874223a312e302c2276696577223a6e756c6c2c226c6162656c223a7b22686f7374223a6e756c6c2c22696e7374616e6365223a307d7d', stats = _utf8mb4 X'7b7d' WHERE id = 255;
COMMIT;
SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, CASE WHEN l.counter < 0 THEN l.reserved END FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id

-- renewal
UPDATE nacos_partition_leases SET counter = 3 WHERE id = 255 AND counter BETWEEN 2 AND 2;
SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, CASE WHEN l.counter < 0 THEN l.reserved END FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id

-- evict
START TRANSACTION;
SELECT joined, profile FROM nacos_partition_nodes WHERE id = 255;
DELETE FROM nacos_partition_leases WHERE id = 255 AND counter = 3 AND reserved IS NULL;
UPDATE nacos_partition_leases SET counter = -2 WHERE id = 255 AND counter = 3;
DELETE FROM nacos_partition_nodes WHERE id = 255 AND NOT EXISTS (SELECT 1 FROM nacos_partition_leases l WHERE l.id = 255);
COMMIT

-- record eviction
INSERT IGNORE INTO nacos_partition_evictions (node, evicted_at, joined, profile) VALUES (255, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000), 9, _utf8mb4 X'7b226c656173655f6d73223a302c2261646472657373223a6e756c6c2c226c6162656c223a7b22686f7374223a6e756c6c2c22696e7374616e6365223a307d7d');
DELETE FROM nacos_partition_evictions WHERE evicted_at < (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) - 3600000

-- evictions
SELECT node, evicted_at, joined, profile FROM nacos_partition_evictions WHERE evicted_at >= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) - 3600000 ORDER BY evicted_at DESC LIMIT 100

-- delete
START TRANSACTION;
DELETE FROM nacos_partition_leases WHERE id = 255;
DELETE FROM nacos_partition_nodes WHERE id = 255 AND NOT EXISTS (SELECT 1 FROM nacos_partition_leases l WHERE l.id = 255);
COMMIT

