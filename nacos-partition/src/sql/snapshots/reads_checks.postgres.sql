-- `table`
SELECT "orders"."id" FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0

-- `filter`
SELECT "orders"."id" FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0 AND (status = 'paid'
)

-- `columns`
SELECT "orders".*, 1 FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0

-- `set`
EXPLAIN WITH np_set AS (UPDATE ONLY "orders" SET status = 'settled'
WHERE "orders"."id" IS NULL AND 1 = 0 RETURNING CAST(CASE WHEN FALSE THEN E'nacos-partition: `set` left a row matching `filter`' END AS int)) SELECT 1

-- locking a row, which needs the UPDATE privilege,
SELECT 1 FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0 FOR NO KEY UPDATE SKIP LOCKED

-- null keys
SELECT 1 FROM "orders" WHERE "orders"."id" IS NULL LIMIT 1

-- explain
EXPLAIN SELECT * FROM "orders" WHERE (status = 'paid'
)

-- status = 'paid'
CREATE INDEX CONCURRENTLY "orders_settle_work" ON "orders" ("id") WHERE status = 'paid';

-- status = 'due_at' -- paid
CREATE INDEX CONCURRENTLY "orders_settle_work" ON "orders" ("id") WHERE (status = 'due_at' -- paid
);

-- status = 'paid' AND id > 0 AND due_at < NOW()
CREATE INDEX CONCURRENTLY "orders_settle_work" ON "orders" ("status", "due_at", "id");

