-- open re-run
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET phase = phase WHERE id = 7;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (crashes = 0 OR skipped = 1 OR handled_version IS NOT NULL) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
DELETE FROM nacos_partition_triggers WHERE job = 7 AND scheduled_at = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
UPDATE nacos_partition_parked SET state = 3 WHERE state = 2 AND job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, next_at, error, failed_at, handled_version) SELECT job, n, b, 0, 0, 0, error, failed_at, handled_version FROM nacos_partition_parked WHERE state = 3 AND handled_version IS NOT NULL AND job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 ON CONFLICT DO NOTHING;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND (n, b) IN (SELECT n, b FROM nacos_partition_parked WHERE state = 3 AND job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2);
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, E'\\x' FROM nacos_partition_jobs WHERE id = 7 AND phase = 2 ON CONFLICT DO NOTHING;
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = E'{"number":0,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":{"number":0,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0},"omitted_count":0}' WHERE id = 7 AND phase = 2;
COMMIT

-- close
UPDATE nacos_partition_jobs SET phase = phase WHERE id = 7;
INSERT INTO nacos_partition_rounds (job, round_no, scheduled_at, started_at, ended_at, cause) SELECT id, 0, 0, NULL, (extract(epoch FROM statement_timestamp()) * 1000)::int8, E'"schedule"' FROM nacos_partition_jobs WHERE id = 7 AND phase = 2 ON CONFLICT DO NOTHING;
UPDATE nacos_partition_rounds SET done = done + 9, parked = parked + 0, skipped = skipped + 0 WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
UPDATE nacos_partition_rounds SET parked = parked - (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 AND state <> 1), skipped = skipped - (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 AND state = 1) WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
DELETE FROM nacos_partition_parked WHERE state = 3 AND job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
INSERT INTO nacos_partition_parked (job, round_no, n, b, state, attempts, error, failed_at, handled_version) SELECT job, 0, n, b, skipped, attempts, error, failed_at, handled_version FROM nacos_partition_failures WHERE job = 7 AND b = E'\\x' AND n IN (1) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 ON CONFLICT DO NOTHING;
INSERT INTO nacos_partition_parked (job, round_no, n, b, state, attempts, error, failed_at, handled_version) SELECT 7, 0, "orders"."id", E'\\x', 0, 0, E'not tried: an earlier row of its `ordered_by` group had failed', (extract(epoch FROM statement_timestamp()) * 1000)::int8, NULL FROM "orders" WHERE "orders"."id" = ANY(E'{2}'::int8[]) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 ON CONFLICT DO NOTHING;
UPDATE nacos_partition_rounds SET parked = parked + (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 AND state <> 1), skipped = skipped + (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2 AND state = 1) WHERE job = 7 AND round_no = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (crashes = 0 OR skipped = 1 OR handled_version IS NOT NULL) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
DELETE FROM nacos_partition_triggers WHERE job = 7 AND scheduled_at = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = E'{"number":0,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}' WHERE id = 7 AND phase = 2

-- prune
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
DELETE FROM nacos_partition_parked WHERE job = 7 AND state < 2 AND (round_no, n, b) IN (SELECT oldest, n, b FROM (SELECT MIN(round_no) AS oldest, n, b FROM nacos_partition_parked WHERE job = 7 GROUP BY n, b HAVING COUNT(*) > 32) np_excess);
DELETE FROM nacos_partition_rounds WHERE job = 7 AND round_no < 7 AND NOT (parked = 0 AND round_no IN (-1,3)) AND round_no NOT IN (SELECT DISTINCT round_no FROM nacos_partition_parked WHERE job = 7 AND state <> 1) AND (ended_at < (extract(epoch FROM statement_timestamp()) * 1000)::int8 - 2592000000 OR round_no <= (SELECT round_no FROM (SELECT round_no FROM nacos_partition_rounds WHERE job = 7 AND round_no NOT IN (SELECT DISTINCT round_no FROM nacos_partition_parked WHERE job = 7 AND state <> 1) ORDER BY round_no DESC LIMIT 1 OFFSET 1000) np_newest));
DELETE FROM nacos_partition_parked WHERE job = 7 AND round_no NOT IN (SELECT round_no FROM nacos_partition_rounds WHERE job = 7)

-- shard totals
SELECT round_no, SUM(done)::bigint, SUM(parked)::bigint, SUM(skipped)::bigint FROM nacos_partition_rounds WHERE job IN (7,8) AND round_no IN (-1,7) GROUP BY round_no

-- shard keys
SELECT n, b, job FROM nacos_partition_parked WHERE job IN (7,8) AND round_no = 7 AND state <> 1

-- root counts
UPDATE nacos_partition_rounds SET done = 0, parked = 0, skipped = 0 WHERE job = 7 AND round_no = 7

-- agenda
SELECT (SELECT MIN(scheduled_at) FROM nacos_partition_triggers WHERE job = 7), (SELECT MIN(round_no) FROM nacos_partition_parked WHERE job = 7 AND state >= 2), (SELECT parked FROM nacos_partition_rounds WHERE job = 7 AND round_no = 7)

-- parent rounds
SELECT round_no, scheduled_at, started_at, ended_at, cause, done, parked, skipped FROM nacos_partition_rounds WHERE job = 7 AND (round_no > 7 OR round_no IN (-1,3)) ORDER BY round_no DESC LIMIT 4294967295

-- retry --round
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_rounds SET parked = parked - (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 7 AND state <> 1), skipped = skipped - (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 7 AND state = 1) WHERE job = 7 AND round_no = 7;
UPDATE nacos_partition_parked SET state = 2 WHERE job = 7 AND round_no = 7 AND state = 0;
UPDATE nacos_partition_rounds SET parked = parked + (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 7 AND state <> 1), skipped = skipped + (SELECT COUNT(*) FROM nacos_partition_parked WHERE job = 7 AND round_no = 7 AND state = 1) WHERE job = 7 AND round_no = 7;
COMMIT

-- trigger --at
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
INSERT INTO nacos_partition_triggers (job, scheduled_at) SELECT id, 1000 FROM nacos_partition_jobs WHERE id = 7 AND NOT EXISTS (SELECT 1 FROM nacos_partition_rounds WHERE job = 7 AND scheduled_at = 1000) ON CONFLICT DO NOTHING;
COMMIT

-- parked
SELECT n, b, attempts, error, failed_at, state, round_no FROM nacos_partition_parked WHERE job = 7 AND state <> 3 AND TRUE AND TRUE ORDER BY round_no DESC, n, b LIMIT 10

