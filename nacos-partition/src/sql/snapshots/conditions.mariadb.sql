-- round
`orders`.`id` <= 90 AND `orders`.`id` <= 80

-- share
((`orders`.`id` MOD 2147483659 + 2147483659) MOD 2147483659) * (((`orders`.`id` MOD 2147483659 + 2147483659) MOD 2147483659) + 1013904223) MOD 2147483659 MOD 8 BETWEEN 2 AND 3

-- not in ledger
NOT (COALESCE((SELECT 1 FROM nacos_partition_ledger np_mask WHERE np_mask.job = 0 AND np_mask.round_no = 7 AND (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.round_no = 3 AND np.n = CAST(`orders`.`id` & np_mask.n AS SIGNED) AND CASE WHEN `orders`.`id` BETWEEN np.first_key AND np.last_key THEN CASE WHEN np.key_width = 0 THEN ASCII(SUBSTRING(np.content, ((`orders`.`id` - np.first_key) >> 3) + 1, 1)) >> ((`orders`.`id` - np.first_key) & 7) & 1 ELSE INSTR(np.content, RIGHT(UNHEX(HEX(((`orders`.`id` & 127) << 0) | ((`orders`.`id` & 16256) << 1) | ((`orders`.`id` & 2080768) << 2) | ((`orders`.`id` & 266338304) << 3) | ((`orders`.`id` & 34091302912) << 4) | ((`orders`.`id` & 4363686772736) << 5) | ((`orders`.`id` & 558551906910208) << 6) | 1152921504606847104)), np.key_width)) END END > 0 LIMIT 1) = 1 LIMIT 1), (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.round_no = 3)) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = X'') IS NULL)

-- not failed
(CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id` AND np.next_at IS NULL) END) IS NULL

-- retry state
(CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT CONCAT_WS(',', CASE WHEN np.next_at <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) THEN 1 WHEN np.next_at IS NULL THEN 2 ELSE 0 END, np.attempts, np.pauses, np.crashes, np.recorder, np.handled_version) FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = X'' AND np.n = `orders`.`id`) END)

-- stored keys
job = 7 AND b = X'' AND n IN (-1)

