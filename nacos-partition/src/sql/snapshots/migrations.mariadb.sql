-- columns
SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name IN ('nacos_partition_version', 'nacos_partition_jobs', 'nacos_partition_ledger', 'nacos_partition_failures', 'nacos_partition_rounds', 'nacos_partition_parked', 'nacos_partition_triggers', 'nacos_partition_audit', 'nacos_partition_evictions', 'nacos_partition_claims', 'nacos_partition_nodes', 'nacos_partition_leases')

-- exists
SELECT 1 FROM nacos_partition_jobs LIMIT 0

-- version
SELECT version, 0 FROM nacos_partition_version ORDER BY version DESC

-- version
SELECT version, step FROM nacos_partition_version ORDER BY version DESC

-- insert
INSERT IGNORE INTO nacos_partition_version (version, step, history_lost) VALUES (2, 24, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_jobs) THEN 1 ELSE 0 END)

-- insert
INSERT IGNORE INTO nacos_partition_version (version, step, history_lost) VALUES (2, 24, CASE WHEN TRUE THEN 1 ELSE 0 END)

-- insert
INSERT IGNORE INTO nacos_partition_version (version, step, history_lost) VALUES (2, 24, CASE WHEN FALSE THEN 1 ELSE 0 END)

-- history loss
UPDATE nacos_partition_version SET history_lost = 1 WHERE version = 2

-- evict
DELETE FROM nacos_partition_nodes WHERE id = 255 AND counter = 3

-- steps
SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = 2;
ALTER TABLE nacos_partition_version ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
CREATE TABLE IF NOT EXISTS nacos_partition_leases (
  id BIGINT NOT NULL PRIMARY KEY,
  counter BIGINT NOT NULL,
  reserved MEDIUMTEXT,
  reserved_at BIGINT
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
ALTER TABLE nacos_partition_nodes DROP COLUMN counter;
ALTER TABLE nacos_partition_failures ADD COLUMN handled_version BIGINT;
ALTER TABLE nacos_partition_version ADD COLUMN history_lost SMALLINT NOT NULL DEFAULT 0;
INSERT IGNORE INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, X'' FROM nacos_partition_jobs WHERE TRUE;
ALTER TABLE nacos_partition_jobs ADD COLUMN evicted_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nacos_partition_jobs ADD COLUMN record_until BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nacos_partition_failures ADD COLUMN crashes SMALLINT NOT NULL DEFAULT 0;
ALTER TABLE nacos_partition_failures ADD COLUMN recorder BIGINT NOT NULL DEFAULT 0;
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
ALTER TABLE nacos_partition_jobs ADD COLUMN requests BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nacos_partition_jobs ADD COLUMN root BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nacos_partition_ledger ADD COLUMN key_width SMALLINT;
ALTER TABLE nacos_partition_ledger ADD COLUMN key_count SMALLINT;
ALTER TABLE nacos_partition_ledger ADD COLUMN first_key BIGINT;
ALTER TABLE nacos_partition_ledger ADD COLUMN last_key BIGINT;
ALTER TABLE nacos_partition_ledger ADD COLUMN content VARBINARY(2000);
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
ALTER TABLE nacos_partition_jobs ADD COLUMN alerts MEDIUMTEXT;
ALTER TABLE nacos_partition_jobs ADD COLUMN tuning MEDIUMTEXT;
UPDATE nacos_partition_version SET version = 2, step = 1 WHERE version <= 2 AND step = 0;
SET lock_wait_timeout = @np_saved_timeout

