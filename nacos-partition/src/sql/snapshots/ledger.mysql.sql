-- insert ignoring duplicates
INSERT IGNORE INTO nacos_partition_ledger VALUES (7, 3, 1, X''),(7, 3, 2, X'')

-- delete
DELETE /*+ INDEX(nacos_partition_ledger `PRIMARY`) */ FROM nacos_partition_ledger WHERE round_no = 3 AND job = 7 AND b = X'' AND n IN (1,2)

-- old rounds
DELETE FROM nacos_partition_ledger WHERE job = 7 AND round_no < 3 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 LIMIT 20000

-- count
SELECT COUNT(*) FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3

-- existence
`orders`.`id` IN (1,2) AND TRUE

-- checkpoint
SELECT mark FROM nacos_partition_jobs WHERE id = 7 AND mark <> ''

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
INSERT INTO nacos_partition_ledger VALUES (7, 3, 0, X'61')

-- existing rows
INSERT INTO nacos_partition_ledger SELECT 7, 0, 0, CAST(CONVERT(`orders`.`id` USING utf8mb4) AS BINARY) FROM `orders` WHERE `orders`.`id` IS NOT NULL AND (status = 'paid'
)

-- page
SELECT n, b FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n = 0 AND b > X'61' ORDER BY n, b LIMIT 2000

