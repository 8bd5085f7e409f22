-- work
TRUE AND `orders`.`id` >= 10 AND `orders`.`id` <= 90

-- first window
`orders`.`id` IS NOT NULL AND `orders`.`id` <= 70 AND `orders`.`id` >= 10

-- last window
`orders`.`id` > 20 AND `orders`.`id` <= 90

-- window end
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IS NOT NULL AND `orders`.`id` >= 10 AND `orders`.`id` <= 90 ORDER BY `orders`.`id` LIMIT 1 OFFSET 49

-- backlog
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT 0 AS np_part, 1 AS np_weight FROM `orders` WHERE `orders`.`id` IS NOT NULL AND `orders`.`id` >= 10 AND `orders`.`id` <= 90 AND TRUE AND `orders`.`id` >= 10 AND `orders`.`id` <= 90 AND (status = 'paid'
) AND TRUE AND (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) IS NULL LIMIT 100) np_rows GROUP BY np_part

-- postponement
UPDATE nacos_partition_failures SET next_at = (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) + 10000 WHERE job = 7 AND b = X'' AND n IN (20) AND next_at <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)

-- tune
UPDATE nacos_partition_jobs SET tuning = _utf8mb4 X'7b22746f5f6b6579223a2269742773227d', requests = requests + 1 WHERE id = 7 AND requests = 3

-- re-run
TRUE

