-- insert ignoring duplicates
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 7, 3, unnest('{1,2}'::int8[]), E'\\x' ON CONFLICT DO NOTHING

-- delete
DELETE FROM nacos_partition_ledger WHERE round_no = 3 AND job = 7 AND b = E'\\x' AND n IN (1,2)

-- old rounds
DELETE FROM nacos_partition_ledger WHERE ctid = ANY(ARRAY(SELECT ctid FROM nacos_partition_ledger WHERE job = 7 AND round_no < 3 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 LIMIT 20000))

-- count
SELECT COALESCE(SUM(COALESCE(key_count, 1)), 0) FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3

-- existence
"orders"."id" = ANY(E'{1,2}'::int8[]) AND TRUE

-- entries insert
INSERT INTO nacos_partition_ledger (job, round_no, n, b) VALUES (7, 3, 5000, E'\\x');
INSERT INTO nacos_partition_ledger (job, round_no, n, b, key_width, key_count, first_key, last_key, content) VALUES (0, 7, -4096, E'\\x', NULL, NULL, NULL, NULL, NULL), (7, 3, 0, E'\\x0cb3e95c50c6465085', 0, 128, 1, 128, E'\\xffffffffffffffffffffffffffffffff') ON CONFLICT DO NOTHING

-- entries delete
DELETE FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n BETWEEN 0 AND 5000 AND n IN (0,5000) AND b IN (E'\\x0cb3e95c50c6465085',E'\\x') AND (content IS NOT NULL OR n IN (5000,NULL))

-- entries in a range
SELECT np.* FROM unnest('{4096,0}'::int8[]) np_start, LATERAL (SELECT n, b, key_width, key_count, first_key, last_key, content FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND COALESCE(first_key, n) <= 9000 AND COALESCE(last_key, n) > 5000 AND n = np_start OFFSET 0) np UNION ALL SELECT n, b, key_width, key_count, first_key, last_key, content FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND COALESCE(first_key, n) <= 9000 AND COALESCE(last_key, n) > 5000 AND n > 5000 AND n <= 9000 LIMIT 10

-- entries page
SELECT n, b, key_width, key_count, first_key, last_key, content FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n >= 0 AND (n > 0 OR b > E'\\x0c01') ORDER BY n, b LIMIT 10

-- checkpoint
SELECT mark FROM nacos_partition_jobs WHERE id = 7 AND LENGTH(mark) > 0

-- checkpoint update
UPDATE nacos_partition_jobs SET mark = E'[1]' WHERE id = 7 AND NOT EXISTS (SELECT 1 FROM nacos_partition_ledger WHERE job = 7)

-- empty table
DELETE FROM nacos_partition_ledger WHERE job = 7 AND NOT EXISTS (SELECT 1 FROM "orders")

-- key reuse
"orders"."id" >= 2;
"orders"."id" <= 2 AND ((SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = E'\\x' AND np.n = "orders"."id" AND np.round_no = 3) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = E'\\x') IS NULL)

-- sample
SELECT "orders"."id", CASE WHEN pg_column_size("note") > 2000 THEN pg_column_size("note")::text ELSE "note"::text END AS np_value FROM ONLY "orders" WHERE "orders"."id" = ANY(E'{1,2}'::int8[]) ORDER BY "orders"."id"

-- text insert
INSERT INTO nacos_partition_ledger (job, round_no, n, b) VALUES (7, 3, 0, E'\\x61')

-- existing rows
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 7, 0, 0, convert_to("orders"."id"::text, 'UTF8') FROM "orders" WHERE "orders"."id" IS NOT NULL AND (status = 'paid'
)

-- page
SELECT n, b FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n = 0 AND b > E'\\x61' ORDER BY n, b LIMIT 2000

