-- resume
UPDATE nacos_partition_jobs SET paused = NULL WHERE id = 7 AND paused IS NOT NULL

-- trigger
UPDATE nacos_partition_jobs SET triggered = 1 WHERE id = 7

-- retry --all
START TRANSACTION;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND skipped = 0 AND (next_at IS NULL OR attempts > 0);
COMMIT

-- retry
START TRANSACTION;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND b = X'' AND n IN (5,6);
COMMIT

-- failed shards
SELECT id FROM nacos_partition_jobs WHERE root = 7 AND COALESCE((SELECT 1 FROM nacos_partition_failures np WHERE np.job = id LIMIT 1), (SELECT 1 FROM nacos_partition_parked np WHERE np.job = id LIMIT 1)) = 1

-- key lookup
SELECT 1 FROM `orders` WHERE `orders`.`id` IN (5,6) UNION ALL SELECT 1 FROM nacos_partition_failures WHERE job = 7 AND b = X'' AND n IN (5,6) UNION ALL SELECT 1 FROM nacos_partition_parked WHERE job = 7 AND b = X'' AND n IN (5,6) LIMIT 1

-- skip
START TRANSACTION;
UPDATE nacos_partition_jobs SET phase = phase + 1 WHERE id = 7 AND 2 > (SELECT COUNT(*) FROM nacos_partition_failures WHERE job = 7 AND b = X'' AND n IN (5,6) AND next_at IS NULL);
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, skipped, error, failed_at) VALUES (7, 5, X'', 0, 0, 1, 'skipped by an operator', (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)), (7, 6, X'', 0, 0, 1, 'skipped by an operator', (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)) ON DUPLICATE KEY UPDATE skipped = 1, next_at = NULL;
COMMIT

-- unskip
START TRANSACTION;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET skipped = 0, next_at = CASE WHEN attempts = 0 AND crashes = 0 THEN 0 END WHERE job = 7 AND b = X'' AND n IN (5,6) AND skipped = 1;
COMMIT

-- audit insert
INSERT INTO nacos_partition_audit (job, recorded_at, id, entry) VALUES (7, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000), 3, _utf8mb4 X'22656e74727922')

-- audit update
UPDATE nacos_partition_audit SET entry = _utf8mb4 X'22656e74727922' WHERE job = 7 AND id = 3;
DELETE FROM nacos_partition_audit WHERE job = 7 AND recorded_at < (SELECT recorded_at FROM (SELECT recorded_at FROM nacos_partition_audit WHERE job = 7 ORDER BY recorded_at DESC LIMIT 1 OFFSET 999) np_oldest)

-- audit
SELECT recorded_at, entry FROM nacos_partition_audit WHERE job = 7 ORDER BY recorded_at DESC, id DESC LIMIT 10

-- forget
START TRANSACTION;
UPDATE nacos_partition_jobs SET phase = phase WHERE id = 7;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (crashes = 0 OR skipped = 1 OR handled_version IS NOT NULL) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_parked WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_rounds WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_triggers WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
INSERT IGNORE INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, X'' FROM nacos_partition_jobs WHERE id = 7 AND phase = 0;
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = _utf8mb4 X'7b226e756d626572223a312c227374616765223a22636c6f736564222c227363686564756c65645f6174223a302c22746f70223a6e756c6c2c227365727665645f756e74696c223a6e756c6c2c226e6578745f6174223a6e756c6c2c22646f6e65223a302c227061726b6564223a302c22737461727465645f6174223a6e756c6c2c226361757365223a227363686564756c65222c2269735f6f766572647565223a66616c73652c226861735f626c6f636b65645f726f7773223a66616c73652c22706172656e745f637572736f7273223a7b7d2c2273757370656e646564223a6e756c6c2c226f6d69747465645f636f756e74223a307d', mark = NULL, paused = NULL WHERE id = 7 AND phase = 0;
COMMIT

-- schema
CREATE TABLE IF NOT EXISTS nacos_partition_version (
  version BIGINT NOT NULL PRIMARY KEY,
  step BIGINT NOT NULL DEFAULT 0,
  history_lost SMALLINT NOT NULL DEFAULT 0
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO nacos_partition_version (version, step, history_lost) VALUES (2, 24, CASE WHEN FALSE THEN 1 ELSE 0 END);
CREATE TABLE IF NOT EXISTS nacos_partition_jobs (
  id BIGINT NOT NULL PRIMARY KEY,
  definition MEDIUMTEXT NOT NULL,
  token BIGINT NOT NULL DEFAULT 0,
  hashed SMALLINT NOT NULL DEFAULT 0,
  paused MEDIUMTEXT,
  triggered SMALLINT NOT NULL DEFAULT 0,
  phase BIGINT NOT NULL DEFAULT 0,
  rounds MEDIUMTEXT NOT NULL,
  mark MEDIUMTEXT,
  evicted_at BIGINT NOT NULL DEFAULT 0,
  record_until BIGINT NOT NULL DEFAULT 0,
  requests BIGINT NOT NULL DEFAULT 0,
  root BIGINT NOT NULL DEFAULT 0,
  alerts MEDIUMTEXT,
  tuning MEDIUMTEXT
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_ledger (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b VARBINARY(2000) NOT NULL,
  key_width SMALLINT,
  key_count SMALLINT,
  first_key BIGINT,
  last_key BIGINT,
  content VARBINARY(2000),
  PRIMARY KEY (job, round_no, n, b)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_failures (
  job BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b VARBINARY(2000) NOT NULL,
  attempts BIGINT NOT NULL,
  pauses BIGINT NOT NULL,
  next_at BIGINT,
  skipped SMALLINT NOT NULL DEFAULT 0,
  error MEDIUMTEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  crashes SMALLINT NOT NULL DEFAULT 0,
  recorder BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (job, n, b),
  UNIQUE (job, next_at, n, b)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_rounds (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  started_at BIGINT,
  ended_at BIGINT NOT NULL,
  cause MEDIUMTEXT NOT NULL,
  done BIGINT NOT NULL DEFAULT 0,
  parked BIGINT NOT NULL DEFAULT 0,
  skipped BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (job, round_no)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b VARBINARY(2000) NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error MEDIUMTEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry MEDIUMTEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile MEDIUMTEXT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_claims (
  job BIGINT NOT NULL,
  node BIGINT NOT NULL,
  seq BIGINT NOT NULL DEFAULT 0,
  batch BIGINT NOT NULL DEFAULT 0,
  claim MEDIUMTEXT NOT NULL,
  PRIMARY KEY (job, node)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_nodes (
  id BIGINT NOT NULL PRIMARY KEY,
  joined BIGINT NOT NULL,
  profile MEDIUMTEXT NOT NULL,
  stats MEDIUMTEXT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS nacos_partition_leases (
  id BIGINT NOT NULL PRIMARY KEY,
  counter BIGINT NOT NULL,
  reserved MEDIUMTEXT,
  reserved_at BIGINT
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin

-- schema --upgrade
-- Format 2, step 1
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_version ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 1 WHERE version <= 2 AND step = 0;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 2
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
CREATE TABLE IF NOT EXISTS nacos_partition_leases (
  id BIGINT NOT NULL PRIMARY KEY,
  counter BIGINT NOT NULL,
  reserved MEDIUMTEXT,
  reserved_at BIGINT
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
UPDATE nacos_partition_version SET version = 2, step = 2 WHERE version <= 2 AND step = 1;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 3
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_nodes DROP COLUMN counter;
UPDATE nacos_partition_version SET version = 2, step = 3 WHERE version <= 2 AND step = 2;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 4
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_failures ADD COLUMN handled_version BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 4 WHERE version <= 2 AND step = 3;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 5
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_version ADD COLUMN history_lost SMALLINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 5 WHERE version <= 2 AND step = 4;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 6
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
INSERT IGNORE INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, X'' FROM nacos_partition_jobs WHERE TRUE;
UPDATE nacos_partition_version SET version = 2, step = 6 WHERE version <= 2 AND step = 5;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 7
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_jobs ADD COLUMN evicted_at BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 7 WHERE version <= 2 AND step = 6;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 8
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_jobs ADD COLUMN record_until BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 8 WHERE version <= 2 AND step = 7;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 9
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_failures ADD COLUMN crashes SMALLINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 9 WHERE version <= 2 AND step = 8;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 10
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_failures ADD COLUMN recorder BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 10 WHERE version <= 2 AND step = 9;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 11
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
CREATE TABLE IF NOT EXISTS nacos_partition_rounds (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  started_at BIGINT,
  ended_at BIGINT NOT NULL,
  cause MEDIUMTEXT NOT NULL,
  done BIGINT NOT NULL DEFAULT 0,
  parked BIGINT NOT NULL DEFAULT 0,
  skipped BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (job, round_no)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
UPDATE nacos_partition_version SET version = 2, step = 11 WHERE version <= 2 AND step = 10;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 12
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b VARBINARY(2000) NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error MEDIUMTEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
UPDATE nacos_partition_version SET version = 2, step = 12 WHERE version <= 2 AND step = 11;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 13
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
UPDATE nacos_partition_version SET version = 2, step = 13 WHERE version <= 2 AND step = 12;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 14
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_jobs ADD COLUMN requests BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 14 WHERE version <= 2 AND step = 13;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 15
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_jobs ADD COLUMN root BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 15 WHERE version <= 2 AND step = 14;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 16
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_ledger ADD COLUMN key_width SMALLINT;
UPDATE nacos_partition_version SET version = 2, step = 16 WHERE version <= 2 AND step = 15;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 17
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_ledger ADD COLUMN key_count SMALLINT;
UPDATE nacos_partition_version SET version = 2, step = 17 WHERE version <= 2 AND step = 16;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 18
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_ledger ADD COLUMN first_key BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 18 WHERE version <= 2 AND step = 17;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 19
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_ledger ADD COLUMN last_key BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 19 WHERE version <= 2 AND step = 18;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 20
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_ledger ADD COLUMN content VARBINARY(2000);
UPDATE nacos_partition_version SET version = 2, step = 20 WHERE version <= 2 AND step = 19;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 21
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry MEDIUMTEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
UPDATE nacos_partition_version SET version = 2, step = 21 WHERE version <= 2 AND step = 20;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 22
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile MEDIUMTEXT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
UPDATE nacos_partition_version SET version = 2, step = 22 WHERE version <= 2 AND step = 21;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 23
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_jobs ADD COLUMN alerts MEDIUMTEXT;
UPDATE nacos_partition_version SET version = 2, step = 23 WHERE version <= 2 AND step = 22;
SET lock_wait_timeout = @np_saved_timeout;
-- Format 2, step 24
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_jobs ADD COLUMN tuning MEDIUMTEXT;
UPDATE nacos_partition_version SET version = 2, step = 24 WHERE version <= 2 AND step = 23;
SET lock_wait_timeout = @np_saved_timeout

