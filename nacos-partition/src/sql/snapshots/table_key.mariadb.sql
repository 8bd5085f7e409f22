-- output
CONCAT(CAST(`orders`.`tenant` + 0 AS BINARY), X'ff', CAST(`orders`.`no` + 0 AS BINARY))

-- residue
(`orders`.`tenant` MOD 2147483659 * 1000003 + 2147492248934636 + `orders`.`no` MOD 2147483659) MOD 2147483659

-- after
(`orders`.`tenant` > 1 OR `orders`.`tenant` = 1 AND `orders`.`no` > 2) AND CASE WHEN `orders`.`no` IS NOT NULL THEN TRUE ELSE FALSE END

-- window
(`orders`.`tenant` > 1 OR `orders`.`tenant` = 1 AND `orders`.`no` > 2) AND (`orders`.`tenant` < 1 OR `orders`.`tenant` = 1 AND `orders`.`no` <= 5)

-- one key
`orders`.`tenant` = 1 AND `orders`.`no` = 2

-- close keys
(`orders`.`tenant` = 1 AND `orders`.`no` IN (2,5))

-- far keys
(`orders`.`tenant` = 1 AND `orders`.`no` IN (2,5000))

-- a run and two distant keys
((`orders`.`tenant` = 0 AND `orders`.`no` BETWEEN 1 AND 150 AND `orders`.`no` IN (1,150)) OR (`orders`.`tenant` = 1 AND `orders`.`no` BETWEEN 0 AND 141)) AND CASE WHEN (CASE WHEN `orders`.`tenant` = 0 AND `orders`.`no` BETWEEN 1 AND 150 THEN ASCII(SUBSTRING(X'01000000000000000000000000000000000020', ((`orders`.`no` - (1)) >> 3) + 1, 1)) >> ((`orders`.`no` - (1)) & 7) & 1 WHEN `orders`.`tenant` = 1 AND `orders`.`no` BETWEEN 0 AND 141 THEN ASCII(SUBSTRING(X'499224499224499224499224499224499224', ((`orders`.`no` - (0)) >> 3) + 1, 1)) >> ((`orders`.`no` - (0)) & 7) & 1 ELSE FALSE END) THEN is_match ELSE FALSE END

-- group minimum
SELECT np_key, np_count FROM (SELECT CONCAT(CAST(np_rows.`tenant` + 0 AS BINARY), X'ff', CAST(np_rows.`no` + 0 AS BINARY)) AS np_key, COUNT(*) OVER () AS np_count, ROW_NUMBER() OVER (PARTITION BY np_group ORDER BY np_rows.`tenant`, np_rows.`no`) AS np_rank FROM (r) np_rows) np_ranked WHERE np_rank = 1

-- nulls
(`orders`.`tenant` > 1 OR `orders`.`tenant` = 1 AND `orders`.`no` > 2) AND (`orders`.`tenant` < 2 OR `orders`.`tenant` = 2 AND `orders`.`no` <= 1) AND CASE WHEN `orders`.`no` IS NULL THEN TRUE ELSE FALSE END
`orders`.`tenant` = 2 AND `orders`.`no` IS NULL

-- order of index (no DESC, tenant)
`orders`.`no`, `orders`.`tenant` DESC

-- its bound
(`orders`.`no` < 2 OR `orders`.`no` = 2 AND `orders`.`tenant` >= 1) AND CASE WHEN `orders`.`tenant` IS NOT NULL THEN TRUE ELSE FALSE END

-- its ranges
(`orders`.`no` > 2 OR `orders`.`no` = 2 AND `orders`.`tenant` < 1) AND CASE WHEN `orders`.`tenant` IS NOT NULL THEN TRUE ELSE FALSE END

-- enum
`orders`.`state` IN (0,1,2)

-- repeated hour
((UNIX_TIMESTAMP(`orders`.`at`) = 1792888200.000000 AND `orders`.`at` > FROM_UNIXTIME(1792877400) AND `orders`.`at` < FROM_UNIXTIME(1792899000)) OR `orders`.`at` IN (FROM_UNIXTIME(1792974600.050000)))

