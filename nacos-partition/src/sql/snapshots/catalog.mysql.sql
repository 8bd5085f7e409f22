-- ledger key
SELECT n, CASE WHEN content IS NULL THEN b ELSE X'' END FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 LIMIT 1

-- failure key
SELECT n, b FROM nacos_partition_failures WHERE job = 7 UNION ALL SELECT n, b FROM nacos_partition_parked WHERE job = 7 LIMIT 1

-- auto increment
SHOW COLUMNS FROM `orders` WHERE Field = _utf8mb4 X'6964' AND Extra LIKE '%auto_increment%'

-- null row
SELECT np.* FROM (SELECT 1) np_one LEFT JOIN (SELECT 2) np ON TRUE

