-- insert
INSERT INTO nacos_partition_claims (job, node, claim) VALUES (7, 255, E'{"fingerprint":1,"active":true,"share":null,"carried":[],"quiet":2}'),(8, 255, E'{"fingerprint":1,"active":true,"share":null,"carried":[],"quiet":2}')

-- update
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_claims SET seq = 4, claim = E'{"fingerprint":1,"active":true,"share":null,"carried":[],"quiet":2}' WHERE job = 7 AND node = 255 AND seq < 4;
UPDATE nacos_partition_claims SET seq = 4, claim = E'{"fingerprint":1,"active":true,"share":null,"carried":[],"quiet":2}' WHERE job = 8 AND node = 255 AND seq < 4;
COMMIT

-- jobs
SELECT job FROM nacos_partition_claims WHERE node = 255 ORDER BY job

-- delete
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
DELETE FROM nacos_partition_claims WHERE job = 7 AND node = 255;
DELETE FROM nacos_partition_claims WHERE job = 8 AND node = 255;
COMMIT

-- evict
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
SET LOCAL lock_timeout = 25;
UPDATE nacos_partition_jobs SET record_until = CASE WHEN evicted_at > (extract(epoch FROM statement_timestamp()) * 1000)::int8 - 90000000 THEN (extract(epoch FROM statement_timestamp()) * 1000)::int8 + 60000 ELSE record_until END, evicted_at = (extract(epoch FROM statement_timestamp()) * 1000)::int8 WHERE id IN (SELECT job FROM nacos_partition_claims WHERE node = 255) AND evicted_at NOT BETWEEN (extract(epoch FROM statement_timestamp()) * 1000)::int8 - 500 AND (extract(epoch FROM statement_timestamp()) * 1000)::int8;
DELETE FROM nacos_partition_claims WHERE job = 7 AND node = 255;
DELETE FROM nacos_partition_claims WHERE job = 8 AND node = 255;
SET LOCAL lock_timeout = 2000;
COMMIT

-- read
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
SELECT job, node, claim FROM nacos_partition_claims WHERE job IN (NULL,7,8);
SELECT id, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (extract(epoch FROM statement_timestamp()) * 1000)::int8 THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE id IN (NULL,7,8) AND EXISTS (SELECT 1 FROM nacos_partition_version) AND NOT EXISTS (SELECT 1 FROM nacos_partition_failures, nacos_partition_rounds, nacos_partition_parked, nacos_partition_triggers WHERE 1 = 0)

-- read
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
SELECT job, node, claim FROM nacos_partition_claims WHERE job IN (NULL);
SELECT id, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (extract(epoch FROM statement_timestamp()) * 1000)::int8 THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE id IN (NULL) AND EXISTS (SELECT 1 FROM nacos_partition_version) AND NOT EXISTS (SELECT 1 FROM nacos_partition_failures, nacos_partition_rounds, nacos_partition_parked, nacos_partition_triggers WHERE 1 = 0)

