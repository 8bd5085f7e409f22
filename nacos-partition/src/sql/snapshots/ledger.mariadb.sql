-- insert ignoring duplicates
INSERT IGNORE INTO nacos_partition_ledger (job, round_no, n, b) VALUES (7, 3, 1, X''),(7, 3, 2, X'')

-- delete
DELETE nacos_partition_ledger FROM nacos_partition_ledger FORCE INDEX (`PRIMARY`) WHERE round_no = 3 AND job = 7 AND b = X'' AND n IN (1,2)

-- old rounds
DELETE FROM nacos_partition_ledger WHERE job = 7 AND round_no < 3 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 LIMIT 20000

-- count
SELECT COALESCE(SUM(COALESCE(key_count, 1)), 0) FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3

-- existence
`orders`.`id` IN (1,2) AND TRUE

-- entries insert
INSERT INTO nacos_partition_ledger (job, round_no, n, b) VALUES (7, 3, 5000, X'');
INSERT IGNORE INTO nacos_partition_ledger (job, round_no, n, b, key_width, key_count, first_key, last_key, content) VALUES (0, 7, -4096, X'', NULL, NULL, NULL, NULL, NULL), (7, 3, 0, X'0cb3e95c50c6465085', 0, 128, 1, 128, X'ffffffffffffffffffffffffffffffff')

-- entries delete
DELETE nacos_partition_ledger FROM nacos_partition_ledger FORCE INDEX (`PRIMARY`) WHERE job = 7 AND round_no = 3 AND n BETWEEN 0 AND 5000 AND n IN (0,5000) AND b IN (X'0cb3e95c50c6465085',X'') AND (content IS NOT NULL OR n IN (5000,NULL))

-- entries in a range
SELECT n, b, key_width, key_count, first_key, last_key, content FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND COALESCE(first_key, n) <= 9000 AND COALESCE(last_key, n) > 5000 AND n IN (4096,0) UNION ALL SELECT n, b, key_width, key_count, first_key, last_key, content FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND COALESCE(first_key, n) <= 9000 AND COALESCE(last_key, n) > 5000 AND n > 5000 AND n <= 9000 LIMIT 10

-- entries page
SELECT n, b, key_width, key_count, first_key, last_key, content FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n >= 0 AND (n > 0 OR b > X'0c01') ORDER BY n, b LIMIT 10

-- checkpoint
SELECT mark FROM nacos_partition_jobs WHERE id = 7 AND LENGTH(mark) > 0

-- checkpoint update
UPDATE nacos_partition_jobs SET mark = _utf8mb4 X'5b315d' WHERE id = 7 AND NOT EXISTS (SELECT 1 FROM nacos_partition_ledger WHERE job = 7)

-- empty table
DELETE FROM nacos_partition_ledger WHERE job = 7 AND NOT EXISTS (SELECT 1 FROM `orders`)

-- key reuse
`orders`.`id` >= 2;
`orders`.`id` <= 2 AND ((SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.round_no = 3) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = X'') IS NULL)

-- sample
SELECT `orders`.`id`, LEFT(CAST(`note` AS BINARY), 2000) FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) ORDER BY `orders`.`id`

-- text insert
INSERT INTO nacos_partition_ledger (job, round_no, n, b) VALUES (7, 3, 0, X'61')

-- existing rows
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 7, 0, 0, CAST(CONVERT(`orders`.`id` USING utf8mb4) AS BINARY) FROM `orders` WHERE `orders`.`id` IS NOT NULL AND (status = 'paid'
)

-- page
SELECT n, b FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n = 0 AND b > X'61' ORDER BY n, b LIMIT 2000

