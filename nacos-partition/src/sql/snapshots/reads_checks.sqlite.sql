-- `table`
SELECT "orders"."id" FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0

-- `filter`
SELECT "orders"."id" FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0 AND (status = 'paid'
)

-- `columns`
SELECT "orders".*, 1 FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0

-- `set`
EXPLAIN UPDATE "orders" SET status = 'settled'
WHERE "orders"."id" IS NULL AND 1 = 0

-- locking a row, which needs the UPDATE privilege,
SELECT 1 FROM "orders" WHERE "orders"."id" IS NULL AND 1 = 0 

-- null keys
SELECT 1 FROM "orders" WHERE "orders"."id" IS NULL LIMIT 1

-- explain
EXPLAIN QUERY PLAN SELECT * FROM "orders" WHERE (status = 'paid'
)

-- status = 'paid'
CREATE INDEX "orders_settle_work" ON "orders" ("id") WHERE status = 'paid';

-- status = 'due_at' -- paid
CREATE INDEX "orders_settle_work" ON "orders" ("id") WHERE (status = 'due_at' -- paid
);

-- status = 'paid' AND id > 0 AND due_at < NOW()
CREATE INDEX "orders_settle_work" ON "orders" ("status", "due_at", "id");

