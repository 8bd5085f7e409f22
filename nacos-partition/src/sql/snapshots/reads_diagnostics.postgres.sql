-- backlog
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT 0 AS np_part, 1 AS np_weight FROM ONLY "orders" WHERE "orders"."id" IS NOT NULL AND TRUE AND "orders"."id" <= 900 AND (status = 'paid'
) AND TRUE AND (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = E'\\x' AND np.n = "orders"."id" AND np.next_at IS NULL) IS NULL LIMIT 10000) np_rows GROUP BY np_part

-- guarded backlog
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT 0 AS np_part, 1 AS np_weight FROM ONLY "orders" WHERE "orders"."id" IS NOT NULL AND CASE WHEN TRUE AND "orders"."id" <= 900 AND TRUE AND (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = E'\\x' AND np.n = "orders"."id" AND np.next_at IS NULL) IS NULL THEN CASE WHEN (CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = 7 LIMIT 1) = 1 THEN (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = E'\\x' AND np.n = "orders"."id" AND np.error LIKE '`filter` raised an error on this row%') END) = 1 THEN TRUE ELSE (status = 'paid'
) END ELSE FALSE END LIMIT 10000) np_rows GROUP BY np_part

-- parked
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT 0 AS np_part, 1 AS np_weight FROM nacos_partition_failures WHERE job = 7 AND TRUE AND b = E'\\x' AND next_at IS NULL AND skipped = 0 LIMIT 10000) np_rows GROUP BY np_part

-- ledger
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT 0 AS np_part, COALESCE(key_count, 1) AS np_weight FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND TRUE LIMIT 10000) np_rows GROUP BY np_part

-- parts
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT CASE WHEN n < 5 THEN 0 WHEN n < 9 THEN 1 ELSE 2 END AS np_part, 1 AS np_weight FROM nacos_partition_failures WHERE job = 7 AND TRUE AND b = E'\\x' AND next_at IS NULL AND skipped = 0 LIMIT 10000) np_rows GROUP BY np_part

-- condition
SELECT CASE WHEN (a = 1) THEN 1 WHEN NOT (a = 1) THEN 0 END FROM "orders" WHERE "orders"."id" = ANY(E'{5}'::int8[])

-- sample
SELECT n AS np_key, CASE WHEN TRUE THEN COALESCE(key_count, 1) ELSE 0 END, 0 FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND n >= 5 ORDER BY n LIMIT 256

-- last sample
SELECT n AS np_key, CASE WHEN TRUE THEN COALESCE(key_count, 1) ELSE 0 END, 0 FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 AND TRUE ORDER BY n DESC LIMIT 256

-- clock
SELECT (extract(epoch FROM statement_timestamp()) * 1000)::int8

-- listed calls
SELECT l.id, l.reserved, n.profile, (extract(epoch FROM statement_timestamp()) * 1000)::int8 - l.reserved_at FROM nacos_partition_leases l JOIN nacos_partition_nodes n ON n.id = l.id WHERE l.reserved IS NOT NULL AND l.counter >= 0

-- retrying rows
SELECT n, b, attempts, error, failed_at, next_at, skipped FROM nacos_partition_failures WHERE job = 7 AND next_at IS NOT NULL ORDER BY next_at, n, b LIMIT 10

-- page
b = E'\\x' AND n > 5 AND (position(E'\\x3132'::bytea IN n::text::bytea) > 0 OR job = 7 AND b = E'\\x' AND n IN (12))

-- page
next_at >= 9 AND (next_at > 9 OR b = E'\\x' AND n > 5) AND (position(E'\\x3132'::bytea IN n::text::bytea) > 0 OR job = 7 AND b = E'\\x' AND n IN (12))

-- page
(round_no < 3 OR round_no = 3 AND b = E'\\x' AND n > 5) AND (position(E'\\x3132'::bytea IN n::text::bytea) > 0 OR job = 7 AND b = E'\\x' AND n IN (12))

-- hexadecimal key
encode(b, 'hex')::text::bytea

-- defects
job = 7 AND skipped = 0 AND (error LIKE '`filter` raised an error on this row%' OR error LIKE '`columns` raised an error on this row%')

-- row facts
SELECT "orders"."id", CASE WHEN (status = 'paid'
) THEN 1 ELSE 0 END, CASE WHEN ((SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 7 AND np.b = E'\\x' AND np.n = "orders"."id" AND np.round_no = 3) IS NOT NULL OR (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = E'\\x') IS NULL) THEN 1 ELSE 0 END FROM "orders" WHERE "orders"."id" = ANY(E'{5}'::int8[])

-- SELECT
SELECT * FROM nacos_partition_jobs WHERE 1 = 0

-- INSERT
INSERT INTO nacos_partition_jobs SELECT * FROM nacos_partition_jobs WHERE 1 = 0

-- UPDATE
UPDATE nacos_partition_jobs SET id = 0 WHERE 1 = 0

-- DELETE
DELETE FROM nacos_partition_jobs WHERE 1 = 0

-- group index
CREATE INDEX CONCURRENTLY "orders_settle_order" ON "orders" ("account", "id");

