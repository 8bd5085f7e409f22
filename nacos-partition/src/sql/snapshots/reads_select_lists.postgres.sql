-- describe
SELECT concat(note, ',') AS label FROM "orders" LIMIT 0

-- session check
SELECT 1 WHERE current_setting('extra_float_digits')::int > 0

-- setting
SET LOCAL extra_float_digits = 2

-- null row
SELECT *, /* a, b */ concat(note, ',') AS label, due_at -- c, d
 FROM (SELECT 1 AS np_one) np LEFT JOIN "orders" ON 1 = 0

-- sizes
SELECT (COALESCE(CASE WHEN pg_column_size("orders"."body") > 8192 THEN octet_length("orders"."body"::text)::int8 ELSE pg_column_size("orders"."body") END, 0) + COALESCE(octet_length((SELECT concat(note, ',') AS label))::int8, 0)) AS np_size, "orders"."id" AS np_key FROM ONLY "orders" WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN TRUE ELSE FALSE END ORDER BY "orders"."id" LIMIT 8

-- omit large rows
SELECT *, /* a, b */ concat(note, ',') AS label, due_at -- c, d
, xmin AS np_row_version, "orders"."id" AS np_key FROM ONLY "orders" WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN (COALESCE(CASE WHEN pg_column_size("orders"."body") > 8192 THEN octet_length("orders"."body"::text)::int8 ELSE pg_column_size("orders"."body") END, 0) + COALESCE(octet_length((SELECT concat(note, ',') AS label))::int8, 0)) <= 33554432 ELSE FALSE END ORDER BY "orders"."id" LIMIT 8

-- fail on large rows
SELECT *, /* a, b */ concat(note, ',') AS label, due_at -- c, d
, xmin AS np_row_version, "orders"."id" AS np_key FROM ONLY "orders" WHERE TRUE AND CASE WHEN TRUE AND TRUE AND TRUE THEN CAST(CASE WHEN (COALESCE(CASE WHEN pg_column_size("orders"."body") > 8192 THEN octet_length("orders"."body"::text)::int8 ELSE pg_column_size("orders"."body") END, 0) + COALESCE(octet_length((SELECT concat(note, ',') AS label))::int8, 0)) > 4096 THEN 'nacos-partition: large row, reading sizes first' END AS int) IS NULL ELSE FALSE END ORDER BY "orders"."id" LIMIT 8

