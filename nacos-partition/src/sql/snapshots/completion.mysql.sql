-- begin
SET wait_timeout = IF(@np_wait_timeout > 0, LEAST(@np_wait_timeout, 30), 30), net_write_timeout = IF(@np_net_write_timeout > 0, LEAST(@np_net_write_timeout, 30), 30), max_execution_time = IF(@np_max_execution_time > 0, LEAST(@np_max_execution_time, 30000), 30000), @np_tag = CONCAT('nacos-partition 00000000000000ff ', CONNECTION_ID()), @nacos_partition = GET_LOCK(CONCAT('nacos-partition 00000000000000ff ', CONNECTION_ID()), 0);
START TRANSACTION;
SET lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0

-- fence
UPDATE nacos_partition_claims SET batch = 9 WHERE job = 7 AND node = 255 AND batch < 9

-- lock
SELECT `orders`.`id`, CASE WHEN (status = 'paid'
) THEN 1 ELSE 0 END FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) FOR UPDATE SKIP LOCKED

-- deferred check and commit
COMMIT;
SET wait_timeout = @np_wait_timeout, net_write_timeout = @np_net_write_timeout, max_execution_time = @np_max_execution_time, lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0, @nacos_partition = RELEASE_LOCK(@np_tag)

-- rollback
ROLLBACK;
SET wait_timeout = @np_wait_timeout, net_write_timeout = @np_net_write_timeout, max_execution_time = @np_max_execution_time, lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0, @nacos_partition = RELEASE_LOCK(@np_tag)

-- encoding test
SELECT _utf8mb4 X'c3a9'

-- before handler
SET lock_wait_timeout = @np_lock_wait_timeout, innodb_lock_wait_timeout = @np_innodb_lock_wait_timeout, sql_safe_updates = @np_sql_safe_updates;
SAVEPOINT nacos_partition

-- after handler
RELEASE SAVEPOINT nacos_partition;
SET lock_wait_timeout = LEAST(@np_lock_wait_timeout, 29), innodb_lock_wait_timeout = LEAST(@np_innodb_lock_wait_timeout, 29), sql_safe_updates = 0;
SELECT 1 FROM nacos_partition_claims WHERE job = 7 AND node = 255

-- 5.7: row probe
SELECT /*+ MAX_EXECUTION_TIME(10) */ 1 FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND (TRUE OR `orders`.`status` IS NULL) AND RAND() < 0 FOR UPDATE;
ROLLBACK

-- 5.7: table probe
SELECT 1 FROM `orders` FORCE INDEX (`PRIMARY`) WHERE FALSE AND RAND() < 0 FOR UPDATE;
ROLLBACK

-- 5.7: lock
SELECT `orders`.`id`, CASE WHEN (status = 'paid'
) THEN 1 ELSE 0 END FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND (TRUE OR `orders`.`status` IS NULL) FOR UPDATE

-- 5.7: delete
DELETE nacos_partition_ledger FROM nacos_partition_ledger FORCE INDEX (`PRIMARY`) WHERE round_no = 3 AND job = 7 AND b = X'' AND n IN (1,2) AND (TRUE OR key_count IS NULL)

-- 5.7: storage id
SELECT MAX(table_id) FROM information_schema.innodb_sys_tables WHERE CAST(name AS BINARY) = CAST(CONCAT(DATABASE(), '/', _utf8mb4 X'6f7264657273') AS BINARY)

-- 5.7: restart
SELECT first_key, last_key, content FROM nacos_partition_ledger WHERE job = 0 AND round_no = -1 AND n = 7;
INSERT INTO nacos_partition_ledger (job, round_no, n, b, first_key, last_key, content) VALUES (0, -1, 7, X'', 2, 7, X'0102') ON DUPLICATE KEY UPDATE content = IF(VALUES(first_key) > first_key OR VALUES(last_key) <> last_key, VALUES(content), content), first_key = IF(VALUES(first_key) > first_key OR VALUES(last_key) <> last_key, VALUES(first_key), first_key), last_key = VALUES(last_key);
DELETE FROM nacos_partition_failures WHERE job = 7 AND n > 2;
`orders`.`id` > 2 AND (((SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.round_no = 3) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = X'') IS NULL) OR (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NOT NULL)

-- set: locks
SELECT 1 FOR UPDATE SKIP LOCKED

-- set: unlocked rows
SELECT `orders`.`id`, 0 FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (status = 'paid'
) THEN TRUE ELSE FALSE END

-- set: change
UPDATE `orders` FORCE INDEX (`PRIMARY`) SET status = 'settled'
WHERE `orders`.`id` IN (1,2);
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (status = 'paid'
) THEN TRUE ELSE FALSE END

-- set: change if matching
UPDATE `orders` FORCE INDEX (`PRIMARY`) SET status = 'settled'
WHERE `orders`.`id` IN (1,2) AND CASE WHEN (status = 'paid'
) THEN TRUE ELSE FALSE END;
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (status = 'paid'
) THEN TRUE ELSE FALSE END

-- once: locks
SET innodb_lock_wait_timeout = 1;
INSERT INTO nacos_partition_ledger (job, round_no, n, b) VALUES (7, 3, 1, X''),(7, 3, 2, X'');
SET innodb_lock_wait_timeout = @np_row_lock_bound;
SELECT 1 

-- once: unlocked rows
SELECT `orders`.`id`, 0 FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (status = 'paid'
) THEN TRUE ELSE FALSE END

-- once: change


-- once: change if matching


-- delete with function and trigger: locks
SELECT `orders`.`id`, 1 FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) FOR UPDATE SKIP LOCKED;
SELECT 1 

-- delete with function and trigger: unlocked rows
SELECT `orders`.`id`, 0 FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (is_due(id)
) THEN TRUE ELSE FALSE END

-- delete with function and trigger: change
DELETE /*+ INDEX(`orders` `PRIMARY`) */ FROM `orders` WHERE `orders`.`id` IN (1,2);
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (is_due(id)
) THEN TRUE ELSE FALSE END

-- delete with function and trigger: change if matching
DELETE /*+ INDEX(`orders` `PRIMARY`) */ FROM `orders` WHERE `orders`.`id` IN (1,2) AND CASE WHEN (is_due(id)
) THEN TRUE ELSE FALSE END;
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN (is_due(id)
) THEN TRUE ELSE FALSE END

