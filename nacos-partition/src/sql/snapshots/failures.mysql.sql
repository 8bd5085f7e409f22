-- updates
DELETE /*+ INDEX(nacos_partition_failures `PRIMARY`) */ FROM nacos_partition_failures WHERE job = 7 AND b = X'' AND n IN (1,2);
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, next_at, error, failed_at, handled_version) VALUES (7, 5, X'', 2, 1, 0, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) + 3153600000000, _utf8mb4 X'69742773', (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000), -1),(7, 5, X'', 2, 1, 0, NULL, _utf8mb4 X'69742773', (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000), NULL) ON DUPLICATE KEY UPDATE attempts = VALUES(attempts), pauses = VALUES(pauses), crashes = VALUES(crashes), error = VALUES(error), failed_at = VALUES(failed_at), handled_version = VALUES(handled_version), next_at = CASE WHEN nacos_partition_failures.skipped = 0 THEN VALUES(next_at) END

-- sweep delete
DELETE /*+ INDEX(nacos_partition_failures `PRIMARY`) */ FROM nacos_partition_failures WHERE job = 7 AND b = X'' AND n IN (1,2) AND (next_at IS NULL OR handled_version IS NOT NULL) AND failed_at < 1000

-- attempts
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, recorder, next_at, error, failed_at) VALUES (7, 5, X'', 0, 0, 1, 9, 0, 'started after a crash', 0) ON DUPLICATE KEY UPDATE crashes = 1, recorder = 9

-- cancel attempt
UPDATE nacos_partition_failures SET crashes = crashes - 1, recorder = 0 WHERE job = 7 AND b = X'' AND n IN (1) AND recorder = 9 AND crashes > 0

-- delay reset
UPDATE nacos_partition_failures SET next_at = 0 WHERE job = 7 AND next_at IS NOT NULL

-- next due
SELECT next_at - (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) FROM nacos_partition_failures WHERE job = 7 AND next_at IS NOT NULL ORDER BY next_at LIMIT 1

-- due
SELECT next_at, n, b FROM nacos_partition_failures WHERE job = 7 AND next_at <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) AND TRUE ORDER BY next_at, n, b LIMIT 10

-- due
SELECT next_at, n, b FROM nacos_partition_failures WHERE job = 7 AND next_at <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) AND next_at >= 1000 AND (next_at > 1000 OR n > 5) ORDER BY next_at, n, b LIMIT 10

-- waiting NotDue
next_at > (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)

-- waiting All
next_at IS NOT NULL

