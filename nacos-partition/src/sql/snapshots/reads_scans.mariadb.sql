-- window
SELECT `orders`.`id` AS np_key FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` > 1 AND `orders`.`id` <= 5000 AND CASE WHEN (`orders`.`id` MOD 8 + 8) MOD 8 = 2 AND TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 100

-- window of owned keys
SELECT `orders`.`id` AS np_key FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (2,10,18) AND CASE WHEN (`orders`.`id` MOD 8 + 8) MOD 8 = 2 AND TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 100

-- seek
SELECT `orders`.`id` AS np_key FROM `orders` WHERE CASE WHEN `orders`.`id` > 1 AND TRUE AND `orders`.`id` <= 900 THEN TRUE ELSE FALSE END AND (status = 'paid'
) AND CASE WHEN (`orders`.`id` MOD 8 + 8) MOD 8 = 2 AND TRUE AND `orders`.`id` <= 900 AND TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN TRUE ELSE FALSE END ORDER BY CASE WHEN `orders`.`id` = `orders`.`id` THEN TRUE ELSE FALSE END, `orders`.`id` LIMIT 100

-- seek last
SELECT `orders`.`id` AS np_key FROM `orders` WHERE `orders`.`id` IS NOT NULL AND TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND CASE WHEN (`orders`.`id` MOD 8 + 8) MOD 8 = 2 AND TRUE AND `orders`.`id` <= 900 AND TRUE AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` DESC LIMIT 100

-- fetch
SELECT `orders`.`id` AS np_key, (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT CONCAT_WS(',', CASE WHEN np.next_at <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) THEN 1 WHEN np.next_at IS NULL THEN 2 ELSE 0 END, np.attempts, np.pauses, np.crashes, np.recorder, np.handled_version) FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id`) END) AS np_tries FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IN (1,2) AND CASE WHEN TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND TRUE THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 3

-- remaining range
`orders`.`id` IS NOT NULL AND TRUE AND `orders`.`id` <= 900 AND `orders`.`id` < 5

-- key at offset
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` > 1 ORDER BY `orders`.`id` LIMIT 1 OFFSET 49

-- lowest keys
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IS NOT NULL ORDER BY `orders`.`id` LIMIT 2

-- highest keys
SELECT `orders`.`id` FROM `orders` FORCE INDEX (`PRIMARY`) WHERE `orders`.`id` IS NOT NULL ORDER BY `orders`.`id` DESC LIMIT 2

-- filter errors
error LIKE '`filter` raised an error on this row%' AND next_at IS NULL

-- exclude 2 keys
`orders`.`id` <> 1 AND `orders`.`id` <> 2 AND (status = 'paid'
)

-- exclude 9 keys
NOT (`orders`.`id` IN (1,2,3,4,5,6,7,8,9)) AND (status = 'paid'
)

-- case filter
CASE WHEN TRUE AND `orders`.`id` <= 900 AND TRUE THEN CASE WHEN (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.error LIKE '`filter` raised an error on this row%' AND (np.next_at IS NULL OR np.next_at > (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000))) END) = 1 THEN TRUE ELSE (status = 'paid'
) END ELSE FALSE END

-- groups
SELECT `orders`.`id` AS np_key, `orders`.`account` AS np_group, WEIGHT_STRING(CASE WHEN `orders`.`account` = LEFT(`orders`.`account`, 0) THEN LEFT(`orders`.`account`, 0) WHEN `orders`.`account` = RTRIM(`orders`.`account`) THEN RTRIM(`orders`.`account`) ELSE CONCAT(`orders`.`account`) END) AS np_unit FROM `orders` WHERE (`orders`.`account` IN (_utf8mb4 X'61') OR `orders`.`account` IS NULL) AND `orders`.`id` IS NOT NULL AND TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND CASE WHEN TRUE AND NOT (COALESCE((SELECT 1 FROM nacos_partition_ledger np_mask WHERE np_mask.job = 0 AND np_mask.round_no = 7 AND (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.round_no = 3 AND np.n = CAST(`orders`.`id` & np_mask.n AS SIGNED) AND CASE WHEN `orders`.`id` BETWEEN np.first_key AND np.last_key THEN CASE WHEN np.key_width = 0 THEN ASCII(SUBSTRING(np.content, ((`orders`.`id` - np.first_key) >> 3) + 1, 1)) >> ((`orders`.`id` - np.first_key) & 7) & 1 ELSE INSTR(np.content, RIGHT(UNHEX(HEX(((`orders`.`id` & 127) << 0) | ((`orders`.`id` & 16256) << 1) | ((`orders`.`id` & 2080768) << 2) | ((`orders`.`id` & 266338304) << 3) | ((`orders`.`id` & 34091302912) << 4) | ((`orders`.`id` & 4363686772736) << 5) | ((`orders`.`id` & 558551906910208) << 6) | 1152921504606847104)), np.key_width)) END END > 0 LIMIT 1) = 1 LIMIT 1), (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.round_no = 3)) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = X'') IS NULL) AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.skipped = 1) END) IS NULL THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 64

-- group heads
SELECT MIN(np_rows.`id`), SUM(COUNT(*)) OVER () FROM (SELECT `orders`.`id` AS `id`, `orders`.`account` AS np_group FROM `orders` WHERE (`orders`.`account` IN (_utf8mb4 X'61') OR `orders`.`account` IS NULL) AND `orders`.`id` IS NOT NULL AND TRUE AND `orders`.`id` <= 900 AND (status = 'paid'
) AND CASE WHEN NOT (COALESCE((SELECT 1 FROM nacos_partition_ledger np_mask WHERE np_mask.job = 0 AND np_mask.round_no = 7 AND (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.round_no = 3 AND np.n = CAST(`orders`.`id` & np_mask.n AS SIGNED) AND CASE WHEN `orders`.`id` BETWEEN np.first_key AND np.last_key THEN CASE WHEN np.key_width = 0 THEN ASCII(SUBSTRING(np.content, ((`orders`.`id` - np.first_key) >> 3) + 1, 1)) >> ((`orders`.`id` - np.first_key) & 7) & 1 ELSE INSTR(np.content, RIGHT(UNHEX(HEX(((`orders`.`id` & 127) << 0) | ((`orders`.`id` & 16256) << 1) | ((`orders`.`id` & 2080768) << 2) | ((`orders`.`id` & 266338304) << 3) | ((`orders`.`id` & 34091302912) << 4) | ((`orders`.`id` & 4363686772736) << 5) | ((`orders`.`id` & 558551906910208) << 6) | 1152921504606847104)), np.key_width)) END END > 0 LIMIT 1) = 1 LIMIT 1), (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.round_no = 3)) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = X'') IS NULL) AND (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.skipped = 1) END) IS NULL THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 64) np_rows GROUP BY np_group

