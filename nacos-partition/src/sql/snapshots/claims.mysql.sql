-- insert
INSERT INTO nacos_partition_claims (job, node, claim) VALUES (7, 255, _utf8mb4 X'7b2266696e6765727072696e74223a312c22616374697665223a747275652c227368617265223a6e756c6c2c2263617272696564223a5b5d2c227175696574223a327d'),(8, 255, _utf8mb4 X'7b2266696e6765727072696e74223a312c22616374697665223a747275652c227368617265223a6e756c6c2c2263617272696564223a5b5d2c227175696574223a327d')

-- update
SET wait_timeout = IF(@np_wait_timeout > 0, LEAST(@np_wait_timeout, 15), 15), net_write_timeout = IF(@np_net_write_timeout > 0, LEAST(@np_net_write_timeout, 15), 15), @np_tag = CONCAT('nacos-partition 00000000000000ff ', CONNECTION_ID()), @nacos_partition = GET_LOCK(CONCAT('nacos-partition 00000000000000ff ', CONNECTION_ID()), 0);
START TRANSACTION;
UPDATE nacos_partition_claims SET seq = 4, claim = _utf8mb4 X'7b2266696e6765727072696e74223a312c22616374697665223a747275652c227368617265223a6e756c6c2c2263617272696564223a5b5d2c227175696574223a327d' WHERE job = 7 AND node = 255 AND seq < 4;
UPDATE nacos_partition_claims SET seq = 4, claim = _utf8mb4 X'7b2266696e6765727072696e74223a312c22616374697665223a747275652c227368617265223a6e756c6c2c2263617272696564223a5b5d2c227175696574223a327d' WHERE job = 8 AND node = 255 AND seq < 4;
COMMIT;
SET wait_timeout = @np_wait_timeout, net_write_timeout = @np_net_write_timeout, max_execution_time = @np_max_execution_time, lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0, @nacos_partition = RELEASE_LOCK(@np_tag)

-- jobs
SELECT job FROM nacos_partition_claims WHERE node = 255 ORDER BY job

-- delete
START TRANSACTION;
DELETE FROM nacos_partition_claims WHERE job = 7 AND node = 255;
DELETE FROM nacos_partition_claims WHERE job = 8 AND node = 255;
COMMIT

-- evict
START TRANSACTION;
SET innodb_lock_wait_timeout = 1;
UPDATE nacos_partition_jobs SET record_until = CASE WHEN evicted_at > (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) - 90000000 THEN (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) + 60000 ELSE record_until END, evicted_at = (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) WHERE id IN (SELECT job FROM nacos_partition_claims WHERE node = 255) AND evicted_at NOT BETWEEN (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) - 500 AND (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000);
DELETE FROM nacos_partition_claims WHERE job = 7 AND node = 255;
DELETE FROM nacos_partition_claims WHERE job = 8 AND node = 255;
SET innodb_lock_wait_timeout = @np_row_lock_bound;
COMMIT

-- read
SELECT job, node, claim FROM nacos_partition_claims WHERE job IN (NULL,7,8);
SELECT id, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE id IN (NULL,7,8) AND EXISTS (SELECT 1 FROM nacos_partition_version) AND NOT EXISTS (SELECT 1 FROM nacos_partition_failures, nacos_partition_rounds, nacos_partition_parked, nacos_partition_triggers WHERE 1 = 0)

-- read
SELECT job, node, claim FROM nacos_partition_claims WHERE job IN (NULL);
SELECT id, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE id IN (NULL) AND EXISTS (SELECT 1 FROM nacos_partition_version) AND NOT EXISTS (SELECT 1 FROM nacos_partition_failures, nacos_partition_rounds, nacos_partition_parked, nacos_partition_triggers WHERE 1 = 0)

