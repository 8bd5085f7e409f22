-- resume
UPDATE nacos_partition_jobs SET paused = NULL WHERE id = 7 AND paused IS NOT NULL

-- trigger
UPDATE nacos_partition_jobs SET triggered = 1 WHERE id = 7

-- retry --all
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND skipped = 0 AND (next_at IS NULL OR attempts > 0);
COMMIT

-- retry
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET next_at = 0, attempts = 0, skipped = 0, crashes = CASE WHEN crashes > 2 THEN 2 ELSE crashes END WHERE job = 7 AND b = E'\\x' AND n IN (5,6);
COMMIT

-- failed shards
SELECT id FROM nacos_partition_jobs WHERE root = 7 AND COALESCE((SELECT 1 FROM nacos_partition_failures np WHERE np.job = id ORDER BY np.n LIMIT 1), (SELECT 1 FROM nacos_partition_parked np WHERE np.job = id ORDER BY np.round_no LIMIT 1)) = 1

-- key lookup
SELECT 1 FROM ONLY "orders" WHERE "orders"."id" = ANY(E'{5,6}'::int8[]) UNION ALL SELECT 1 FROM nacos_partition_failures WHERE job = 7 AND b = E'\\x' AND n IN (5,6) UNION ALL SELECT 1 FROM nacos_partition_parked WHERE job = 7 AND b = E'\\x' AND n IN (5,6) LIMIT 1

-- skip
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET phase = phase + 1 WHERE id = 7 AND 2 > (SELECT COUNT(*) FROM nacos_partition_failures WHERE job = 7 AND b = E'\\x' AND n IN (5,6) AND next_at IS NULL);
INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, skipped, error, failed_at) VALUES (7, 5, E'\\x', 0, 0, 1, 'skipped by an operator', (extract(epoch FROM statement_timestamp()) * 1000)::int8), (7, 6, E'\\x', 0, 0, 1, 'skipped by an operator', (extract(epoch FROM statement_timestamp()) * 1000)::int8) ON CONFLICT (job, n, b) DO UPDATE SET skipped = 1, next_at = NULL;
COMMIT

-- unskip
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET requests = requests + 1 WHERE id = 7;
UPDATE nacos_partition_failures SET skipped = 0, next_at = CASE WHEN attempts = 0 AND crashes = 0 THEN 0 END WHERE job = 7 AND b = E'\\x' AND n IN (5,6) AND skipped = 1;
COMMIT

-- audit insert
INSERT INTO nacos_partition_audit (job, recorded_at, id, entry) VALUES (7, (extract(epoch FROM statement_timestamp()) * 1000)::int8, 3, E'"entry"')

-- audit update
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_audit SET entry = E'"entry"' WHERE job = 7 AND id = 3;
DELETE FROM nacos_partition_audit WHERE job = 7 AND recorded_at < (SELECT recorded_at FROM (SELECT recorded_at FROM nacos_partition_audit WHERE job = 7 ORDER BY recorded_at DESC LIMIT 1 OFFSET 999) np_oldest)

-- audit
SELECT recorded_at, entry FROM nacos_partition_audit WHERE job = 7 ORDER BY recorded_at DESC, id DESC LIMIT 10

-- forget
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET phase = phase WHERE id = 7;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (crashes = 0 OR skipped = 1 OR handled_version IS NOT NULL) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_parked WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_rounds WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
DELETE FROM nacos_partition_triggers WHERE job = 7 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 0;
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, E'\\x' FROM nacos_partition_jobs WHERE id = 7 AND phase = 0 ON CONFLICT DO NOTHING;
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = E'{"number":1,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}', mark = NULL, paused = NULL WHERE id = 7 AND phase = 0;
COMMIT

-- schema
CREATE TABLE IF NOT EXISTS nacos_partition_version (
  version BIGINT NOT NULL PRIMARY KEY,
  step BIGINT NOT NULL DEFAULT 0,
  history_lost SMALLINT NOT NULL DEFAULT 0
);
INSERT INTO nacos_partition_version (version, step, history_lost) VALUES (2, 24, CASE WHEN FALSE THEN 1 ELSE 0 END) ON CONFLICT DO NOTHING;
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
);
CREATE TABLE IF NOT EXISTS nacos_partition_ledger (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BYTEA NOT NULL,
  key_width SMALLINT,
  key_count SMALLINT,
  first_key BIGINT,
  last_key BIGINT,
  content BYTEA,
  PRIMARY KEY (job, round_no, n, b)
);
CREATE TABLE IF NOT EXISTS nacos_partition_failures (
  job BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BYTEA NOT NULL,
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
);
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
);
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BYTEA NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error TEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
);
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
);
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry TEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
);
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS nacos_partition_claims (
  job BIGINT NOT NULL,
  node BIGINT NOT NULL,
  seq BIGINT NOT NULL DEFAULT 0,
  batch BIGINT NOT NULL DEFAULT 0,
  claim TEXT NOT NULL,
  PRIMARY KEY (job, node)
);
CREATE TABLE IF NOT EXISTS nacos_partition_nodes (
  id BIGINT NOT NULL PRIMARY KEY,
  joined BIGINT NOT NULL,
  profile TEXT NOT NULL,
  stats TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS nacos_partition_leases (
  id BIGINT NOT NULL PRIMARY KEY,
  counter BIGINT NOT NULL,
  reserved TEXT,
  reserved_at BIGINT
)

-- schema --upgrade
-- Format 2, step 1
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_version ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 1 WHERE version <= 2 AND step = 0;
COMMIT;
-- Format 2, step 2
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_leases (
  id BIGINT NOT NULL PRIMARY KEY,
  counter BIGINT NOT NULL,
  reserved TEXT,
  reserved_at BIGINT
);
UPDATE nacos_partition_version SET version = 2, step = 2 WHERE version <= 2 AND step = 1;
COMMIT;
-- Format 2, step 3
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_nodes DROP COLUMN counter;
UPDATE nacos_partition_version SET version = 2, step = 3 WHERE version <= 2 AND step = 2;
COMMIT;
-- Format 2, step 4
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_failures ADD COLUMN handled_version BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 4 WHERE version <= 2 AND step = 3;
COMMIT;
-- Format 2, step 5
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_version ADD COLUMN history_lost SMALLINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 5 WHERE version <= 2 AND step = 4;
COMMIT;
-- Format 2, step 6
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, E'\\x' FROM nacos_partition_jobs WHERE TRUE ON CONFLICT DO NOTHING;
UPDATE nacos_partition_version SET version = 2, step = 6 WHERE version <= 2 AND step = 5;
COMMIT;
-- Format 2, step 7
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN evicted_at BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 7 WHERE version <= 2 AND step = 6;
COMMIT;
-- Format 2, step 8
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN record_until BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 8 WHERE version <= 2 AND step = 7;
COMMIT;
-- Format 2, step 9
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_failures ADD COLUMN crashes SMALLINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 9 WHERE version <= 2 AND step = 8;
COMMIT;
-- Format 2, step 10
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_failures ADD COLUMN recorder BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 10 WHERE version <= 2 AND step = 9;
COMMIT;
-- Format 2, step 11
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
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
);
UPDATE nacos_partition_version SET version = 2, step = 11 WHERE version <= 2 AND step = 10;
COMMIT;
-- Format 2, step 12
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BYTEA NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error TEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
);
UPDATE nacos_partition_version SET version = 2, step = 12 WHERE version <= 2 AND step = 11;
COMMIT;
-- Format 2, step 13
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
);
UPDATE nacos_partition_version SET version = 2, step = 13 WHERE version <= 2 AND step = 12;
COMMIT;
-- Format 2, step 14
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN requests BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 14 WHERE version <= 2 AND step = 13;
COMMIT;
-- Format 2, step 15
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN root BIGINT NOT NULL DEFAULT 0;
UPDATE nacos_partition_version SET version = 2, step = 15 WHERE version <= 2 AND step = 14;
COMMIT;
-- Format 2, step 16
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN key_width SMALLINT;
UPDATE nacos_partition_version SET version = 2, step = 16 WHERE version <= 2 AND step = 15;
COMMIT;
-- Format 2, step 17
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN key_count SMALLINT;
UPDATE nacos_partition_version SET version = 2, step = 17 WHERE version <= 2 AND step = 16;
COMMIT;
-- Format 2, step 18
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN first_key BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 18 WHERE version <= 2 AND step = 17;
COMMIT;
-- Format 2, step 19
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN last_key BIGINT;
UPDATE nacos_partition_version SET version = 2, step = 19 WHERE version <= 2 AND step = 18;
COMMIT;
-- Format 2, step 20
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN content BYTEA;
UPDATE nacos_partition_version SET version = 2, step = 20 WHERE version <= 2 AND step = 19;
COMMIT;
-- Format 2, step 21
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry TEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
);
UPDATE nacos_partition_version SET version = 2, step = 21 WHERE version <= 2 AND step = 20;
COMMIT;
-- Format 2, step 22
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile TEXT NOT NULL
);
UPDATE nacos_partition_version SET version = 2, step = 22 WHERE version <= 2 AND step = 21;
COMMIT;
-- Format 2, step 23
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN alerts TEXT;
UPDATE nacos_partition_version SET version = 2, step = 23 WHERE version <= 2 AND step = 22;
COMMIT;
-- Format 2, step 24
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN tuning TEXT;
UPDATE nacos_partition_version SET version = 2, step = 24 WHERE version <= 2 AND step = 23;
COMMIT

-- schema --upgrade --subscriber
-- Format 2, step 1
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_version ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 2
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_leases (
  id BIGINT NOT NULL PRIMARY KEY,
  counter BIGINT NOT NULL,
  reserved TEXT,
  reserved_at BIGINT
);
COMMIT;
-- Format 2, step 3
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_nodes ALTER COLUMN counter DROP NOT NULL;
COMMIT;
-- Format 2, step 4
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_failures ADD COLUMN handled_version BIGINT;
COMMIT;
-- Format 2, step 5
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_version ADD COLUMN history_lost SMALLINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 7
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN evicted_at BIGINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 8
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN record_until BIGINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 9
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_failures ADD COLUMN crashes SMALLINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 10
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_failures ADD COLUMN recorder BIGINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 11
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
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
);
COMMIT;
-- Format 2, step 12
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_parked (
  job BIGINT NOT NULL,
  round_no BIGINT NOT NULL,
  n BIGINT NOT NULL,
  b BYTEA NOT NULL,
  state SMALLINT NOT NULL,
  attempts BIGINT NOT NULL,
  error TEXT NOT NULL,
  failed_at BIGINT NOT NULL,
  handled_version BIGINT,
  PRIMARY KEY (job, round_no, n, b),
  UNIQUE (job, state, round_no, n, b)
);
COMMIT;
-- Format 2, step 13
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_triggers (
  job BIGINT NOT NULL,
  scheduled_at BIGINT NOT NULL,
  PRIMARY KEY (job, scheduled_at)
);
COMMIT;
-- Format 2, step 14
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN requests BIGINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 15
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN root BIGINT NOT NULL DEFAULT 0;
COMMIT;
-- Format 2, step 16
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN key_width SMALLINT;
COMMIT;
-- Format 2, step 17
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN key_count SMALLINT;
COMMIT;
-- Format 2, step 18
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN first_key BIGINT;
COMMIT;
-- Format 2, step 19
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN last_key BIGINT;
COMMIT;
-- Format 2, step 20
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_ledger ADD COLUMN content BYTEA;
COMMIT;
-- Format 2, step 21
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_audit (
  job BIGINT NOT NULL,
  recorded_at BIGINT NOT NULL,
  id BIGINT NOT NULL,
  entry TEXT NOT NULL,
  PRIMARY KEY (job, recorded_at, id)
);
COMMIT;
-- Format 2, step 22
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
CREATE TABLE IF NOT EXISTS nacos_partition_evictions (
  node BIGINT NOT NULL PRIMARY KEY,
  evicted_at BIGINT NOT NULL,
  joined BIGINT NOT NULL,
  profile TEXT NOT NULL
);
COMMIT;
-- Format 2, step 23
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN alerts TEXT;
COMMIT;
-- Format 2, step 24
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SELECT pg_advisory_xact_lock(hashtext('nacos_partition'));
ALTER TABLE nacos_partition_jobs ADD COLUMN tuning TEXT;
COMMIT

