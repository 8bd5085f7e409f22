-- resume
UPDATE nacos_partition_jobs SET paused = NULL WHERE id = 7 AND paused IS NOT NULL

-- trigger
UPDATE nacos_partition_jobs SET triggered = 1 WHERE id = 7

-- retry --all
BEGIN IMMEDIATE;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND skipped = 0 AND (next_at IS NULL OR attempts > 0);
COMMIT

-- retry
BEGIN IMMEDIATE;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND b = X'' AND n IN (5,6);
COMMIT

-- failed shards
SELECT id FROM nacos_partition_jobs WHERE root = 7 AND COALESCE((SELECT 1 FROM nacos_partition_failures np WHERE np.job = id LIMIT 1), (SELECT 1 FROM nacos_partition_parked np WHERE np.job = id LIMIT 1)) = 1

-- key lookup
SELECT 1 FROM "orders" WHERE "orders"."id" IN (5,6) UNION ALL SELECT 1 FROM nacos_partition_failures WHERE job = 7 AND b = X'' AND n IN (5,6) UNION ALL SELECT 1 FROM nacos_partition_parked WHERE job = 7 AND b = X'' AND n IN (5,6) LIMIT 1

-- skip
BEGIN IMMEDIATE;
UPDATE nacos_partition_jobs SET phase = phase + 1 WHERE id = 7 AND 2 > (SELECT COUNT(*) FROM nacos_partition_failures WHERE job = 7 AND b = X'' AND n IN (5,6) AND next_at IS NULL);
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, skipped, error, failed_at) VALUES (7, 5, X'', 0, 0, 1, 'skipped by an operator', CAST(unixepoch('subsec') * 1000 AS INTEGER)), (7, 6, X'', 0, 0, 1, 'skipped by an operator', CAST(unixepoch('subsec') * 1000 AS INTEGER)) ON CONFLICT (job, n, b) DO UPDATE SET skipped = 1, next_at = NULL;
COMMIT

-- unskip
BEGIN IMMEDIATE;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET skipped = 0, next_at = CASE WHEN attempts = 0 AND crashes = 0 THEN 0 END WHERE job = 7 AND b = X'' AND n IN (5,6) AND skipped = 1;
COMMIT

-- audit insert
INSERT INTO nacos_partition_audit (job, recorded_at, id, entry) VALUES (7, CAST(unixepoch('subsec') * 1000 AS INTEGER), 3, '"entry"')

-- audit update
UPDATE nacos_partition_audit SET entry = '"entry"' WHERE job = 7 AND id = 3;
DELETE FROM nacos_partition_audit WHERE job = 7 AND recorded_at < (SELECT recorded_at FROM (SELECT recorded_at FROM nacos_partition_audit WHERE job = 7 ORDER BY recorded_at DESC LIMIT 1 OFFSET 999) np_oldest)

-- audit
SELECT recorded_at, entry FROM nacos_partition_audit WHERE job = 7 ORDER BY recorded_at DESC, id DESC LIMIT 10

-- forget
BEGIN IMMEDIATE;
UPDATE nacos_partition_jobs SET phase = phase WHERE id = 7;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (crashes = 0 OR skipped = 1 OR handled_version IS NOT NULL) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_parked WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_rounds WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_triggers WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
INSERT OR IGNORE INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, X'' FROM nacos_partition_jobs WHERE id = 7 AND phase = 0;
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = '{"number":1,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}', mark = NULL, paused = NULL WHERE id = 7 AND phase = 0;
COMMIT

-- schema
CREATE TABLE IF NOT EXISTS nacos_partition_version (
  version BIGINT NOT NULL PRIMARY KEY,
  step BIGINT NOT NULL DEFAULT 0,
  history_lost SMALLINT NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT OR IGNORE INTO nacos_partition_version (version, step, history_lost) VALUES (2, 24, CASE WHEN FALSE THEN 1 ELSE 0 END);
CREATE TABLE IF NOT EXISTS nacos_partition_jobs (
  id BIGINT NOT NULL PRIMARY KEY,
  definition TEXT NOT NULL,
  token BIGINT NOT NULL DEFAULT 0,
  hashed SMALLINT NOT NULL DEFAULT 0,
  paused TEXT,
  triggered SMALLINT NOT NULL DEFAULT 0,
  phase BIGINT NOT NULL DEFAULT 0,
  rounds TEXT NOT NULL,
  mark TEXT,
  evicted_at BIGINT NOT NULL DEFAULT 0,
  record_until BIGINT NOT NULL DEFAULT 0,
  requests BIGINT NOT NULL DEFAULT 0,
  root BIGINT NOT NULL DEFAULT 0,
  alerts TEXT,
  tuning TEXT
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_ledger (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BLOB NOT NULL,
  key_width SMALLINT,
  key_count SMALLINT,
  first_key BIGINT,
  last_key BIGINT,
  content BLOB,
  PRIMARY KEY (job, round_no, n, b)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_failures (
  job BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BLOB NOT NULL,
  attempts BIGINT NOT NULL,
  pauses BIGINT NOT NULL,
  next_at BIGINT,
  skipped SMALLINT NOT NULL DEFAULT 0,
  error TEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  crashes SMALLINT NOT NULL DEFAULT 0,
  recorder BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (job, n, b),
  UNIQUE (job, next_at, n, b)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_rounds (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  started_at BIGINT,
  ended_at BIGINT NOT NULL,
  cause TEXT NOT NULL,
  done BIGINT NOT NULL DEFAULT 0,
  parked BIGINT NOT NULL DEFAULT 0,
  skipped BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (job, round_no)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BLOB NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error TEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry TEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS nacos_partition_claims (
  job BIGINT NOT NULL,
  node BIGINT NOT NULL,
  seq BIGINT NOT NULL DEFAULT 0,
  batch BIGINT NOT NULL DEFAULT 0,
  claim TEXT NOT NULL,
  PRIMARY KEY (job, node)
) WITHOUT ROWID

-- schema --upgrade
-- Format 2, step 1
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_version ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 1 WHERE version <= 2 AND step = 0;
COMMIT;
-- Format 2, step 2
BEGIN IMMEDIATE;
UPDATE nacos_partition_version SET version = 2, step = 2 WHERE version <= 2 AND step = 1;
COMMIT;
-- Format 2, step 3
BEGIN IMMEDIATE;
UPDATE nacos_partition_version SET version = 2, step = 3 WHERE version <= 2 AND step = 2;
COMMIT;
-- Format 2, step 4
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_failures ADD COLUMN handled_version BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 4 WHERE version <= 2 AND step = 3;
COMMIT;
-- Format 2, step 5
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_version ADD COLUMN history_lost SMALLINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 5 WHERE version <= 2 AND step = 4;
COMMIT;
-- Format 2, step 6
BEGIN IMMEDIATE;
INSERT OR IGNORE INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, X'' FROM nacos_partition_jobs WHERE TRUE;
UPDATE nacos_partition_version SET version = 2, step = 6 WHERE version <= 2 AND step = 5;
COMMIT;
-- Format 2, step 7
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_jobs ADD COLUMN evicted_at BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 7 WHERE version <= 2 AND step = 6;
COMMIT;
-- Format 2, step 8
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_jobs ADD COLUMN record_until BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 8 WHERE version <= 2 AND step = 7;
COMMIT;
-- Format 2, step 9
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_failures ADD COLUMN crashes SMALLINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 9 WHERE version <= 2 AND step = 8;
COMMIT;
-- Format 2, step 10
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_failures ADD COLUMN recorder BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 10 WHERE version <= 2 AND step = 9;
COMMIT;
-- Format 2, step 11
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS nacos_partition_rounds (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  started_at BIGINT,
  ended_at BIGINT NOT NULL,
  cause TEXT NOT NULL,
  done BIGINT NOT NULL DEFAULT 0,
  parked BIGINT NOT NULL DEFAULT 0,
  skipped BIGINT NOT NULL DEFAULT 0,
  PRIMARY KEY (job, round_no)
) WITHOUT ROWID;
UPDATE nacos_partition_version SET version = 2, step = 11 WHERE version <= 2 AND step = 10;
COMMIT;
-- Format 2, step 12
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BLOB NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error TEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
) WITHOUT ROWID;
UPDATE nacos_partition_version SET version = 2, step = 12 WHERE version <= 2 AND step = 11;
COMMIT;
-- Format 2, step 13
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
) WITHOUT ROWID;
UPDATE nacos_partition_version SET version = 2, step = 13 WHERE version <= 2 AND step = 12;
COMMIT;
-- Format 2, step 14
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_jobs ADD COLUMN requests BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 14 WHERE version <= 2 AND step = 13;
COMMIT;
-- Format 2, step 15
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_jobs ADD COLUMN root BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 15 WHERE version <= 2 AND step = 14;
COMMIT;
-- Format 2, step 16
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_ledger ADD COLUMN key_width SMALLINT;
UPDATE nacos_partition_version SET version = 2, step = 16 WHERE version <= 2 AND step = 15;
COMMIT;
-- Format 2, step 17
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_ledger ADD COLUMN key_count SMALLINT;
UPDATE nacos_partition_version SET version = 2, step = 17 WHERE version <= 2 AND step = 16;
COMMIT;
-- Format 2, step 18
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_ledger ADD COLUMN first_key BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 18 WHERE version <= 2 AND step = 17;
COMMIT;
-- Format 2, step 19
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_ledger ADD COLUMN last_key BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 19 WHERE version <= 2 AND step = 18;
COMMIT;
-- Format 2, step 20
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_ledger ADD COLUMN content BLOB;
UPDATE nacos_partition_version SET version = 2, step = 20 WHERE version <= 2 AND step = 19;
COMMIT;
-- Format 2, step 21
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry TEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
) WITHOUT ROWID;
UPDATE nacos_partition_version SET version = 2, step = 21 WHERE version <= 2 AND step = 20;
COMMIT;
-- Format 2, step 22
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile TEXT NOT NULL
) WITHOUT ROWID;
UPDATE nacos_partition_version SET version = 2, step = 22 WHERE version <= 2 AND step = 21;
COMMIT;
-- Format 2, step 23
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_jobs ADD COLUMN alerts TEXT;
UPDATE nacos_partition_version SET version = 2, step = 23 WHERE version <= 2 AND step = 22;
COMMIT;
-- Format 2, step 24
BEGIN IMMEDIATE;
ALTER TABLE nacos_partition_jobs ADD COLUMN tuning TEXT;
UPDATE nacos_partition_version SET version = 2, step = 24 WHERE version <= 2 AND step = 23;
COMMIT

