-- tenants
SELECT CASE WHEN TRUE AND `orders`.`id` <= 900 AND TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN 1 ELSE 0 END AS np_is_work, `orders`.`tenant`, `orders`.`id` AS np_key, CASE WHEN `orders`.`tenant` IS NOT NULL THEN WEIGHT_STRING(CASE WHEN `orders`.`tenant` = LEFT(`orders`.`tenant`, 0) THEN LEFT(`orders`.`tenant`, 0) WHEN `orders`.`tenant` = RTRIM(`orders`.`tenant`) THEN RTRIM(`orders`.`tenant`) ELSE CONCAT(`orders`.`tenant`) END) END AS np_tenant FROM `orders` FORCE INDEX (`fair`) WHERE `orders`.`tenant` IS NOT NULL AND (status = 'paid'
) AND CASE WHEN `orders`.`id` IS NOT NULL AND (`orders`.`id` MOD 8 + 8) MOD 8 = 2 THEN TRUE ELSE FALSE END ORDER BY `orders`.`tenant` DESC, `orders`.`id` DESC LIMIT 32

-- rows
SELECT CASE WHEN TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN 1 ELSE 0 END AS np_is_work, `orders`.`tenant`, `orders`.`id` AS np_key, CASE WHEN `orders`.`tenant` IS NOT NULL THEN WEIGHT_STRING(CASE WHEN `orders`.`tenant` = LEFT(`orders`.`tenant`, 0) THEN LEFT(`orders`.`tenant`, 0) WHEN `orders`.`tenant` = RTRIM(`orders`.`tenant`) THEN RTRIM(`orders`.`tenant`) ELSE CONCAT(`orders`.`tenant`) END) END AS np_tenant FROM `orders` FORCE INDEX (`fair`) WHERE `orders`.`tenant` IS NULL AND `orders`.`id` > 5 AND TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND CASE WHEN `orders`.`id` IS NOT NULL AND (`orders`.`id` MOD 8 + 8) MOD 8 = 2 THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 32

-- index
CREATE INDEX `orders_settle_fair` ON `orders` (`status`, `tenant`, `id`);

-- tenants
SELECT CASE WHEN TRUE AND `orders`.`id` <= 900 AND `orders`.`due_at` <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 0) DIV 1000000 AND TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN 1 ELSE 0 END AS np_is_work, `orders`.`tenant`, `orders`.`due_at`, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 0), `orders`.`id` AS np_key, CASE WHEN `orders`.`tenant` IS NOT NULL THEN WEIGHT_STRING(CASE WHEN `orders`.`tenant` = LEFT(`orders`.`tenant`, 0) THEN LEFT(`orders`.`tenant`, 0) WHEN `orders`.`tenant` = RTRIM(`orders`.`tenant`) THEN RTRIM(`orders`.`tenant`) ELSE CONCAT(`orders`.`tenant`) END) END AS np_tenant FROM `orders` FORCE INDEX (`fair`) WHERE `orders`.`tenant` < _utf8mb4 X'61636d65' AND `orders`.`tenant` > _utf8mb4 X'616263' AND (status = 'paid'
) AND CASE WHEN `orders`.`id` IS NOT NULL AND (`orders`.`id` MOD 8 + 8) MOD 8 = 2 THEN TRUE ELSE FALSE END ORDER BY `orders`.`tenant` DESC, `orders`.`due_at` DESC, `orders`.`id` DESC LIMIT 32

-- rows
SELECT CASE WHEN TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN 1 ELSE 0 END AS np_is_work, `orders`.`tenant`, `orders`.`due_at`, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 0), `orders`.`id` AS np_key, CASE WHEN `orders`.`tenant` IS NOT NULL THEN WEIGHT_STRING(CASE WHEN `orders`.`tenant` = LEFT(`orders`.`tenant`, 0) THEN LEFT(`orders`.`tenant`, 0) WHEN `orders`.`tenant` = RTRIM(`orders`.`tenant`) THEN RTRIM(`orders`.`tenant`) ELSE CONCAT(`orders`.`tenant`) END) END AS np_tenant FROM `orders` FORCE INDEX (`fair`) WHERE `orders`.`tenant` IN (_utf8mb4 X'61636d65') AND `orders`.`due_at` >= 9 AND (`orders`.`due_at` > 9 OR (`orders`.`due_at` = 9 AND `orders`.`id` > 5)) AND TRUE AND `orders`.`id` <= 900 AND `orders`.`due_at` <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 0) DIV 1000000 AND (status = 'paid'
) AND CASE WHEN `orders`.`id` IS NOT NULL AND (`orders`.`id` MOD 8 + 8) MOD 8 = 2 THEN TRUE ELSE FALSE END ORDER BY `orders`.`due_at`, `orders`.`id` LIMIT 32

-- index
CREATE INDEX `orders_settle_fair` ON `orders` (`status`, `tenant`, `due_at`, `id`);

