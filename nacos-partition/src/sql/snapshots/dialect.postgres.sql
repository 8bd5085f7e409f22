-- identifier
"a""b`c"

-- text
E'it''s \\ �'

-- JSON
E'["\\u00e9"]'

-- Unsigned key
"orders"."id" = ANY(E'{1}'::int8[]);
"orders"."id";
"orders"."id"

-- Text key
"orders"."id" = ANY(E'{"00000000-0000-0000-0000-000000000000"}');
convert_to("orders"."id"::text, 'UTF8');
"orders"."id"::text

-- Bytes key
"orders"."id" = ANY(E'{\\\\x00000000000000000000000000000000}');
"orders"."id";
"orders"."id"

-- Uuid key
"orders"."id" = ANY(E'{00000000-0000-0000-0000-000000000000}');
uuid_send("orders"."id");
uuid_send("orders"."id")

-- Decimal key
"orders"."id" = ANY(E'{1}');
textsend("orders"."id"::text);
textsend("orders"."id"::text)

-- Time(Instant) key
"orders"."id" = ANY(E'{2000-01-01T00:00:00+00}');
textsend((to_json("orders"."id" AT TIME ZONE 'UTC') #>> '{}') || 'Z');
textsend((to_json("orders"."id" AT TIME ZONE 'UTC') #>> '{}') || 'Z')

-- dense keys
("orders"."id" BETWEEN 1 AND 16 OR "orders"."id" BETWEEN 16 AND 32) AND CASE WHEN "orders"."id" BETWEEN 1 AND 32 THEN get_bit(E'\\xffffffff'::bytea, "orders"."id" - (1)) = 1 ELSE FALSE END

-- collation key
int8send(hash_array_extended(ARRAY[c], 0))

-- group minimum
SELECT DISTINCT ON (np_group) np_rows."id", count(*) OVER () FROM ("orders") np_rows ORDER BY np_group, np_rows."id"

-- insert
INSERT INTO SELECT unnest('{1,2}'::int8[]) ON CONFLICT DO NOTHING

-- delete
DELETE FROM "orders" WHERE (status = 'paid'
)

-- limited delete
DELETE FROM t WHERE ctid = ANY(ARRAY(SELECT ctid FROM t WHERE (status = 'paid'
) LIMIT 9))

-- update
WITH np_set AS (UPDATE ONLY "orders" SET status = 'settled'
WHERE TRUE RETURNING CAST(CASE WHEN (status = 'paid'
) THEN E'nacos-partition: `set` left a row matching `filter`' END AS int)) SELECT 1

-- table
SELECT n.nspname::text, c.relname::text, CASE WHEN c.relkind NOT IN ('r', 'p', 'm') THEN 'it is not a table' END FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = COALESCE(to_regclass(E'"orders"'), to_regclass(E'"Orders"'))

-- columns
SELECT a.attname::text, CASE WHEN b.typtype = 'e' THEN 'text' ELSE b.typname::text END, format_type(b.oid, greatest(a.atttypmod, t.typtypmod)), 0 FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_type b ON b.oid = COALESCE(NULLIF(t.typbasetype, 0), t.oid) WHERE a.attrelid = to_regclass(E'"shop"."orders"') AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum

-- local time
SELECT c.relname || '.' || a.attname FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p') JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type t ON t.oid = a.atttypid WHERE COALESCE(NULLIF(t.typbasetype, 0), t.oid) = ANY('{timestamp,date,time}'::regtype[]) AND (n.nspname = ANY(current_schemas(false)) OR n.nspname = E'shop') AND (TRUE) LIMIT 1

-- generated local time
SELECT c.relname || '.' || a.attname FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p') JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type t ON t.oid = a.atttypid WHERE COALESCE(NULLIF(t.typbasetype, 0), t.oid) = ANY('{timestamp,date,time}'::regtype[]) AND (n.nspname = ANY(current_schemas(false)) OR n.nspname = E'shop') AND (a.atthasdef OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 3 = 3)) LIMIT 1

-- write interceptors
SELECT 1 FROM pg_trigger WHERE tgtype & 3 = 3 AND tgtype & 24 <> 0 AND tgrelid IN (SELECT to_regclass(E'"shop"."orders"') UNION SELECT relid FROM pg_partition_tree(to_regclass(E'"shop"."orders"'))) UNION SELECT 1 WHERE row_security_active(to_regclass(E'"shop"."orders"'))

-- storage id
SELECT pg_relation_filenode(to_regclass(E'""."orders"'))::int8

-- transaction
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config('application_name', 'nacos-partition ffffffffffffff01', true), set_config('tcp_user_timeout', '1500ms', true), CASE WHEN current_setting('idle_in_transaction_session_timeout')::interval BETWEEN '1ms' AND '1500ms'::text::interval THEN '' ELSE set_config('idle_in_transaction_session_timeout', '1500ms', true) END, CASE WHEN current_setting('statement_timeout')::interval BETWEEN '1ms' AND '1500ms'::text::interval THEN '' ELSE set_config('statement_timeout', '1500ms', true) END;
SELECT CASE WHEN current_setting('lock_timeout')::interval BETWEEN '1ms' AND '2000ms'::text::interval THEN '' ELSE set_config('lock_timeout', '2000ms', true) END;
SET LOCAL lock_timeout = 25;
SET LOCAL lock_timeout = 2000

-- timed query
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
SET LOCAL enable_seqscan = off;
SET LOCAL jit = off;
SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL lock_timeout = 750;
SELECT CASE WHEN current_setting('statement_timeout')::interval BETWEEN '1ms' AND '1500ms'::text::interval THEN '' ELSE set_config('statement_timeout', '1500ms', true) END;
SELECT 1

-- setup
SET TIME ZONE INTERVAL E'+8:00' HOUR TO MINUTE

-- setup of the library's sessions


-- token
SELECT pid || ' ' || extract(epoch FROM backend_start) FROM pg_stat_get_activity(pg_backend_pid()) WHERE backend_start IS NOT NULL AND (SELECT source FROM pg_settings WHERE name = 'DateStyle') = 'client'

-- session lookup
SELECT pid FROM pg_stat_get_activity(NULL) WHERE pid || ' ' || extract(epoch FROM backend_start) = E'token'

-- termination
SELECT pg_terminate_backend(9) WHERE 9 IN (SELECT pid FROM pg_stat_get_activity(NULL) WHERE pid || ' ' || extract(epoch FROM backend_start) = E'token')

-- node sessions
SELECT pid FROM pg_stat_activity WHERE application_name = 'nacos-partition ffffffffffffff01' AND usename = session_user

-- node session termination
SELECT pg_terminate_backend(9) WHERE 9 IN (SELECT pid FROM pg_stat_activity WHERE application_name = 'nacos-partition ffffffffffffff01' AND usename = session_user)

-- server
SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_setting('transaction_read_only')::bool::int::text

-- reset
ROLLBACK;
SELECT 5::int8 WHERE transaction_timestamp() = statement_timestamp() AND NOT current_setting('transaction_read_only')::bool

