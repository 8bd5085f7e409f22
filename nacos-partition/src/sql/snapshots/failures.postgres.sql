-- updates
DELETE FROM nacos_partition_failures WHERE job = 7 AND b = E'\\x' AND n IN (1,2);
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, next_at, error, failed_at, handled_version) VALUES (7, 5, E'\\x', 2, 1, 0, (extract(epoch FROM statement_timestamp()) * 1000)::int8 + 3153600000000, E'it''s', (extract(epoch FROM statement_timestamp()) * 1000)::int8, -1),(7, 5, E'\\x', 2, 1, 0, NULL, E'it''s', (extract(epoch FROM statement_timestamp()) * 1000)::int8, NULL) ON CONFLICT (job, n, b) DO UPDATE SET attempts = excluded.attempts, pauses = excluded.pauses, crashes = excluded.crashes, error = excluded.error, failed_at = excluded.failed_at, handled_version = excluded.handled_version, next_at = CASE WHEN nacos_partition_failures.skipped = 0 THEN excluded.next_at END

-- sweep delete
DELETE FROM nacos_partition_failures WHERE job = 7 AND b = E'\\x' AND n IN (1,2) AND (next_at IS NULL OR handled_version IS NOT NULL) AND failed_at < 1000

-- attempts
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, recorder, next_at, error, failed_at) VALUES (7, 5, E'\\x', 0, 0, 1, 9, 0, 'started after a crash', 0) ON CONFLICT (job, n, b) DO UPDATE SET crashes = 1, recorder = 9

-- cancel attempt
UPDATE nacos_partition_failures SET crashes = crashes - 1, recorder = 0 WHERE job = 7 AND b = E'\\x' AND n IN (1) AND recorder = 9 AND crashes > 0

-- delay reset
UPDATE nacos_partition_failures SET next_at = 0 WHERE job = 7 AND next_at IS NOT NULL

-- next due
SELECT next_at - (extract(epoch FROM statement_timestamp()) * 1000)::int8 FROM nacos_partition_failures WHERE job = 7 AND next_at IS NOT NULL ORDER BY next_at LIMIT 1

-- due
SELECT next_at, n, b FROM nacos_partition_failures WHERE job = 7 AND next_at <= (extract(epoch FROM statement_timestamp()) * 1000)::int8 AND TRUE ORDER BY next_at, n, b LIMIT 10

-- due
SELECT next_at, n, b FROM nacos_partition_failures WHERE job = 7 AND next_at <= (extract(epoch FROM statement_timestamp()) * 1000)::int8 AND next_at >= 1000 AND (next_at > 1000 OR n > 5) ORDER BY next_at, n, b LIMIT 10

-- waiting NotDue
next_at > (extract(epoch FROM statement_timestamp()) * 1000)::int8

-- waiting All
next_at IS NOT NULL

