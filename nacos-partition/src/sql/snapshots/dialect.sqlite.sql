-- identifier
"a""b`c"

-- text
CAST(X'69742773205c2000' AS TEXT)

-- JSON
'["\u00e9"]'

-- Unsigned key
"orders"."id" IN (1);
+"orders"."id";
"orders"."id"

-- Text key
"orders"."id" IN ('00000000-0000-0000-0000-000000000000');
CAST("orders"."id" AS BLOB);
"orders"."id"

-- Bytes key
"orders"."id" IN (X'00000000000000000000000000000000');
+"orders"."id";
"orders"."id"

-- Uuid key
"orders"."id" IN ('00000000-0000-0000-0000-000000000000');
+"orders"."id";
"orders"."id"

-- dense keys
"orders"."id" IN (1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31,32)

-- collation key
CAST(CASE WHEN c = lower(rtrim(c)) THEN lower(rtrim(c)) WHEN c = lower(c) THEN lower(c) WHEN c = rtrim(c) THEN rtrim(c) ELSE c END AS BLOB)

-- group minimum
SELECT MIN(np_rows."id"), SUM(COUNT(*)) OVER () FROM ("orders") np_rows GROUP BY np_group

-- insert
INSERT OR IGNORE INTO VALUES (1),(2)

-- delete
DELETE FROM "orders" WHERE (status = 'paid'
)

-- limited delete
DELETE FROM t WHERE (a, b) IN (SELECT a, b FROM t WHERE (status = 'paid'
) LIMIT 9)

-- update
UPDATE "orders" SET status = 'settled'
WHERE TRUE

-- table
SELECT '', name, CASE WHEN type <> 'table' THEN 'it is not a table' END FROM sqlite_master WHERE type IN ('table', 'view') AND name = 'Orders' COLLATE NOCASE

-- columns
SELECT name, type, type, 0 FROM pragma_table_xinfo('orders')

-- write interceptors
SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = 'orders' COLLATE NOCASE

-- transaction
BEGIN IMMEDIATE

-- timed query
SELECT 1

-- setup
PRAGMA journal_mode = WAL

-- setup of the library's sessions
PRAGMA journal_mode = WAL

