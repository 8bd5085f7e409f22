-- describe
SELECT concat(note, ',') AS label FROM "orders" LIMIT 0

-- null row
SELECT *, /* a, b */ concat(note, ',') AS label, due_at -- c, d
 FROM (SELECT 1 AS np_one) np LEFT JOIN "orders" ON 1 = 0

-- sizes
SELECT ((COALESCE(octet_length("orders"."id"), 0) + COALESCE(octet_length("orders"."body"), 0)) + (COALESCE(octet_length((SELECT concat(note, ',') AS label)), 0) + COALESCE(octet_length(due_at), 0))) AS np_size, "orders"."id" AS np_key FROM "orders" WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN TRUE ELSE FALSE END ORDER BY "orders"."id" LIMIT 8

-- omit large rows
SELECT *, /* a, b */ concat(note, ',') AS label, due_at -- c, d
, xmin AS np_row_version, "orders"."id" AS np_key FROM "orders" WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN ((COALESCE(octet_length("orders"."id"), 0) + COALESCE(octet_length("orders"."body"), 0)) + (COALESCE(octet_length((SELECT concat(note, ',') AS label)), 0) + COALESCE(octet_length(due_at), 0))) <= 33554432 ELSE FALSE END ORDER BY "orders"."id" LIMIT 8

-- fail on large rows
SELECT *, /* a, b */ concat(note, ',') AS label, due_at -- c, d
, xmin AS np_row_version, "orders"."id" AS np_key FROM "orders" WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN abs(-9223372036854775807 - (((COALESCE(octet_length("orders"."id"), 0) + COALESCE(octet_length("orders"."body"), 0)) + (COALESCE(octet_length((SELECT concat(note, ',') AS label)), 0) + COALESCE(octet_length(due_at), 0))) > 4096)) > 0 ELSE FALSE END ORDER BY "orders"."id" LIMIT 8

