-- state update
UPDATE nacos_partition_jobs SET alerts = _utf8mb4 X'5b2269742773225d' WHERE id = 7

