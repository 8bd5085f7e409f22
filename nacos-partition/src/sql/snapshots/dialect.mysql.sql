-- identifier
`a"b``c`

-- text
_utf8mb4 X'69742773205c2000'

-- JSON
_utf8mb4 X'5b225c7530306539225d'

-- Unsigned key
`orders`.`id` IN (1);
CAST(`orders`.`id` AS SIGNED);
`orders`.`id`

-- Text key
`orders`.`id` IN (_utf8mb4 X'30303030303030302d303030302d303030302d303030302d303030303030303030303030');
CAST(CONVERT(`orders`.`id` USING utf8mb4) AS BINARY);
`orders`.`id`

-- Bytes key
`orders`.`id` IN (X'00000000000000000000000000000000');
`orders`.`id`;
`orders`.`id`

-- Uuid key
`orders`.`id` IN (_utf8mb4 X'30303030303030302d303030302d303030302d303030302d303030303030303030303030');
`orders`.`id`;
`orders`.`id`

-- Decimal key
`orders`.`id` IN (1);
CAST(`orders`.`id` + 0 AS BINARY);
CAST(`orders`.`id` + 0 AS BINARY)

-- Time(Instant) key
`orders`.`id` IN (FROM_UNIXTIME(946684800.000000));
CAST(CONCAT(TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM DATE_FORMAT(CASE WHEN `orders`.`id` IS NOT NULL THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(`orders`.`id`) SECOND END, '%Y-%m-%dT%H:%i:%s.%f'))), 'Z') AS BINARY);
CAST(CONCAT(TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM DATE_FORMAT(CASE WHEN `orders`.`id` IS NOT NULL THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(`orders`.`id`) SECOND END, '%Y-%m-%dT%H:%i:%s.%f'))), 'Z') AS BINARY)

-- dense keys
`orders`.`id` IN (1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31,32)

-- collation key
WEIGHT_STRING(IF(c = RTRIM(c), RTRIM(c), CONCAT(c)))

-- group minimum
SELECT MIN(np_rows.`id`), SUM(COUNT(*)) OVER () FROM (`orders`) np_rows GROUP BY np_group

-- insert
INSERT IGNORE INTO VALUES (1),(2)

-- delete
DELETE /*+ INDEX(`orders` `PRIMARY`) */ FROM `orders` WHERE (status = 'paid'
)

-- limited delete
DELETE FROM t WHERE (status = 'paid'
) LIMIT 9

-- update
UPDATE `orders` FORCE INDEX (`PRIMARY`) SET status = 'settled'
WHERE TRUE

-- table
SELECT IF(t.table_schema = DATABASE(), SPACE(0), t.table_schema), t.table_name, CASE WHEN t.engine IS NULL THEN 'it is not a table' WHEN t.engine IN ('MyISAM', 'Aria', 'MEMORY', 'ARCHIVE', 'CSV') THEN 'its engine has no transactions; convert it to InnoDB' END FROM information_schema.tables t WHERE t.table_schema = DATABASE() AND t.table_name = _utf8mb4 X'4f7264657273'

-- columns
SELECT c.column_name, CONCAT_WS(' ', c.data_type, IF(c.data_type <> 'enum' AND c.column_type LIKE '%unsigned%', 'unsigned', NULL)), c.column_type, IFNULL(c.character_set_name <> 'utf8mb4', 0) FROM information_schema.columns c WHERE c.table_schema = _utf8mb4 X'73686f70' AND c.table_name = _utf8mb4 X'6f7264657273' ORDER BY c.ordinal_position

-- local time
SELECT CONCAT(table_name, '.', column_name) FROM information_schema.columns WHERE table_schema IN (DATABASE(), _utf8mb4 X'73686f70') AND data_type IN ('datetime', 'date', 'time') LIMIT 1

-- storage id
SELECT MAX(table_id) FROM information_schema.innodb_tables WHERE CAST(name AS BINARY) = CAST(CONCAT(DATABASE(), '/', _utf8mb4 X'6f7264657273') AS BINARY)

-- transaction
SET wait_timeout = IF(@np_wait_timeout > 0, LEAST(@np_wait_timeout, 2), 2), net_write_timeout = IF(@np_net_write_timeout > 0, LEAST(@np_net_write_timeout, 2), 2), max_execution_time = IF(@np_max_execution_time > 0, LEAST(@np_max_execution_time, 1500), 1500), @np_tag = CONCAT('nacos-partition ffffffffffffff01 ', CONNECTION_ID()), @nacos_partition = GET_LOCK(CONCAT('nacos-partition ffffffffffffff01 ', CONNECTION_ID()), 0);
START TRANSACTION;
SET lock_wait_timeout = @np_lock_wait_timeout, innodb_lock_wait_timeout = @np_innodb_lock_wait_timeout, sql_safe_updates = @np_sql_safe_updates;
SET lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0;
SET innodb_lock_wait_timeout = 1;
SET innodb_lock_wait_timeout = @np_row_lock_bound;
SET wait_timeout = @np_wait_timeout, net_write_timeout = @np_net_write_timeout, max_execution_time = @np_max_execution_time, lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0, @nacos_partition = RELEASE_LOCK(@np_tag)

-- timed query
SELECT /*+ MAX_EXECUTION_TIME(1500) */ 1

-- setup
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET autocommit = 0;
SET lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0;
SET time_zone = _utf8mb4 X'2b383a3030'

-- setup of the library's sessions
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET autocommit = 1;
SET lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0;
SET wait_timeout = LEAST(@np_wait_timeout, 15), @np_wait_timeout = LEAST(@np_wait_timeout, 15)

-- initialization
SET @np_lock_wait_timeout = CAST(@@lock_wait_timeout AS SIGNED), @np_innodb_lock_wait_timeout = CAST(@@innodb_lock_wait_timeout AS SIGNED), @np_sql_safe_updates = CAST(@@sql_safe_updates AS SIGNED), @np_wait_timeout = CAST(@@wait_timeout AS SIGNED), @np_net_write_timeout = CAST(@@net_write_timeout AS SIGNED), @np_max_execution_time = CAST(@@max_execution_time AS SIGNED), @np_tag = 'nacos-partition', @np_row_lock_bound = CAST(LEAST(@@innodb_lock_wait_timeout, 2) AS SIGNED), @np_table_lock_bound = CAST(LEAST(@@lock_wait_timeout, IF(@@max_execution_time > 0, GREATEST(FLOOR(@@max_execution_time * 1 / 2000), 1), 2), 2) AS SIGNED)

-- token
SELECT 'nacos-partition ffffffffffffffffffffffffffffffff' FROM DUAL WHERE GET_LOCK('nacos-partition ffffffffffffffffffffffffffffffff', 0)

-- session lookup
SELECT id FROM (SELECT IS_USED_LOCK(_utf8mb4 X'746f6b656e') AS id) np_holder WHERE id IS NOT NULL

-- termination
KILL CONNECTION IS_USED_LOCK(_utf8mb4 X'746f6b656e')

-- node sessions
SELECT id FROM information_schema.processlist WHERE IS_USED_LOCK(CONCAT('nacos-partition ffffffffffffff01 ', id))

-- node session termination
KILL CONNECTION IS_USED_LOCK(CONCAT('nacos-partition ffffffffffffff01 ', 9))

-- server
SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), IF(CONCAT(@@global.read_only) IN ('0', 'OFF') AND CONCAT(@@global.innodb_read_only) IN ('0', 'OFF'), '0', '1') FROM DUAL WHERE (TRUE OR LAST_INSERT_ID())

-- reset
ROLLBACK;
SET wait_timeout = @np_wait_timeout, net_write_timeout = @np_net_write_timeout, max_execution_time = @np_max_execution_time, lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, sql_safe_updates = 0, @nacos_partition = RELEASE_LOCK(@np_tag);
SELECT 5 FROM DUAL WHERE CONCAT(@@global.read_only) IN ('0', 'OFF')

