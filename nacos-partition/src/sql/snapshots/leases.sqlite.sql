-- insert
BEGIN IMMEDIATE;
INSERT INTO nacos_partition_leases (id, counter) VALUES (255, 0);
INSERT INTO nacos_partition_nodes (id, joined, profile, stats) VALUES (255, CAST(unixepoch('subsec') * 1000 AS INTEGER), '{"lease_ms":5000,"address":null,"weight":1.0,"view":null,"label":{"host":null,"instance":0}}', '{}');
COMMIT

-- renewal
BEGIN IMMEDIATE;
UPDATE nacos_partition_leases SET counter = 3, reserved = NULL WHERE id = 255 AND counter BETWEEN 0 AND 2;
UPDATE nacos_partition_nodes SET profile = '{"lease_ms":5000,"address":null,"weight":1.0,"view":null,"label":{"host":null,"instance":0}}', stats = '{}' WHERE id = 255;
COMMIT;
SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, CASE WHEN l.counter < 0 THEN l.reserved END FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id

-- renewal
BEGIN IMMEDIATE;
UPDATE nacos_partition_leases SET counter = 3, reserved = '{"7":{"fingerprint":1,"duration_ms":30000,"units":[5],"ages_secs":[2]}}', reserved_at = CAST(unixepoch('subsec') * 1000 AS INTEGER) WHERE id = 255 AND counter BETWEEN 0 AND 2;
UPDATE nacos_partition_nodes SET profile = '{"lease_ms":5000,"address":null,"weight":1.0,"view":null,"label":{"host":null,"instance":0}}', stats = '{}' WHERE id = 255;
COMMIT;
SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, CASE WHEN l.counter < 0 THEN l.reserved END FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id

-- renewal
UPDATE nacos_partition_leases SET counter = 3 WHERE id = 255 AND counter BETWEEN 2 AND 2;
SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, CASE WHEN l.counter < 0 THEN l.reserved END FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id

-- evict
BEGIN IMMEDIATE;
SELECT joined, profile FROM nacos_partition_nodes WHERE id = 255;
DELETE FROM nacos_partition_leases WHERE id = 255 AND counter = 3 AND reserved IS NULL;
UPDATE nacos_partition_leases SET counter = -2 WHERE id = 255 AND counter = 3;
DELETE FROM nacos_partition_nodes WHERE id = 255 AND NOT EXISTS (SELECT 1 FROM nacos_partition_leases l WHERE l.id = 255);
COMMIT

-- record eviction
INSERT OR IGNORE INTO nacos_partition_evictions (node, evicted_at, joined, profile) VALUES (255, CAST(unixepoch('subsec') * 1000 AS INTEGER), 9, '{"lease_ms":0,"address":null,"label":{"host":null,"instance":0}}');
DELETE FROM nacos_partition_evictions WHERE evicted_at < CAST(unixepoch('subsec') * 1000 AS INTEGER) - 3600000

-- evictions
SELECT node, evicted_at, joined, profile FROM nacos_partition_evictions WHERE evicted_at >= CAST(unixepoch('subsec') * 1000 AS INTEGER) - 3600000 ORDER BY evicted_at DESC LIMIT 100

-- delete
BEGIN IMMEDIATE;
DELETE FROM nacos_partition_leases WHERE id = 255;
DELETE FROM nacos_partition_nodes WHERE id = 255 AND NOT EXISTS (SELECT 1 FROM nacos_partition_leases l WHERE l.id = 255);
COMMIT

