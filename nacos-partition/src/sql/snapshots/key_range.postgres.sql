-- work
TRUE AND "orders"."id" >= 10 AND "orders"."id" <= 90

-- first window
"orders"."id" IS NOT NULL AND "orders"."id" <= 70 AND "orders"."id" >= 10

-- last window
"orders"."id" > 20 AND "orders"."id" <= 90

-- window end
SELECT "orders"."id" FROM ONLY "orders" WHERE "orders"."id" IS NOT NULL AND "orders"."id" >= 10 AND "orders"."id" <= 90 ORDER BY "orders"."id" LIMIT 1 OFFSET 49

-- backlog
SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT 0 AS np_part, 1 AS np_weight FROM ONLY "orders" WHERE "orders"."id" IS NOT NULL AND "orders"."id" >= 10 AND "orders"."id" <= 90 AND TRUE AND "orders"."id" >= 10 AND "orders"."id" <= 90 AND (status = 'paid'
) AND TRUE AND (SELECT 1 FROM nacos_partition_failures np WHERE np.job = 7 AND np.b = E'\\x' AND np.n = "orders"."id" AND np.next_at IS NULL) IS NULL LIMIT 100) np_rows GROUP BY np_part

-- postponement
UPDATE nacos_partition_failures SET next_at = (extract(epoch FROM statement_timestamp()) * 1000)::int8 + 10000 WHERE job = 7 AND b = E'\\x' AND n IN (20) AND next_at <= (extract(epoch FROM statement_timestamp()) * 1000)::int8

-- tune
UPDATE nacos_partition_jobs SET tuning = E'{"to_key":"it''s"}', requests = requests + 1 WHERE id = 7 AND requests = 3

-- re-run
TRUE

