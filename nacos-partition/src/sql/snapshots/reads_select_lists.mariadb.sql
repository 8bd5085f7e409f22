-- describe
SELECT concat(note, ',') AS label FROM `orders` LIMIT 0

-- session check
SELECT 1 FROM DUAL WHERE @@time_zone = '+00:00'

-- null row
SELECT `orders`.`id`, `orders`.`body`, concat(note, ',') AS label, CASE WHEN UNIX_TIMESTAMP(due_at) > 0 THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(due_at) SECOND END AS `due_at` FROM (SELECT 1 AS np_one) np LEFT JOIN `orders` ON 1 = 0

-- sizes
SELECT (COALESCE(OCTET_LENGTH(`orders`.`body`), 0) + COALESCE(OCTET_LENGTH((SELECT concat(note, ',') AS label)), 0)) AS np_size, `orders`.`id` AS np_key FROM `orders` FORCE INDEX (`PRIMARY`) WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN TRUE ELSE FALSE END ORDER BY `orders`.`id` LIMIT 8

-- omit large rows
SELECT `orders`.`id`, `orders`.`body`, concat(note, ',') AS label, CASE WHEN UNIX_TIMESTAMP(due_at) > 0 THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(due_at) SECOND END AS `due_at`, xmin AS np_row_version, `orders`.`id` AS np_key FROM `orders` FORCE INDEX (`PRIMARY`) WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN (COALESCE(OCTET_LENGTH(`orders`.`body`), 0) + COALESCE(OCTET_LENGTH((SELECT concat(note, ',') AS label)), 0)) <= 33554432 ELSE FALSE END ORDER BY `orders`.`id` LIMIT 8

-- fail on large rows
SELECT `orders`.`id`, `orders`.`body`, concat(note, ',') AS label, CASE WHEN UNIX_TIMESTAMP(due_at) > 0 THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(due_at) SECOND END AS `due_at`, xmin AS np_row_version, `orders`.`id` AS np_key FROM `orders` FORCE INDEX (`PRIMARY`) WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN EXP(1000 * ((COALESCE(OCTET_LENGTH(`orders`.`body`), 0) + COALESCE(OCTET_LENGTH((SELECT concat(note, ',') AS label)), 0)) > 4096)) > 0 ELSE FALSE END ORDER BY `orders`.`id` LIMIT 8

