-- list
SELECT id, definition, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (extract(epoch FROM statement_timestamp()) * 1000)::int8 THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE root = 0

-- shards
SELECT id, definition, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (extract(epoch FROM statement_timestamp()) * 1000)::int8 THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE root = 7

-- record
SELECT (extract(epoch FROM statement_timestamp()) * 1000)::int8, hashed, paused, triggered, phase, rounds, CASE WHEN record_until > (extract(epoch FROM statement_timestamp()) * 1000)::int8 THEN 1 ELSE 0 END, CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) THEN definition END, requests, tuning FROM nacos_partition_jobs WHERE id = 7

-- history
SELECT 1 FROM nacos_partition_ledger WHERE job = 7 AND round_no = 3 LIMIT 1

-- registration
SELECT (SELECT 1 FROM nacos_partition_jobs WHERE id = 7), (SELECT 1 FROM nacos_partition_ledger np WHERE np.job = 0 AND np.round_no = 0 AND np.n = 7 AND np.b = E'\\x'), (SELECT MAX(history_lost) FROM nacos_partition_version), (SELECT MAX(round_no) FROM nacos_partition_ledger WHERE job = 7), (SELECT MAX(round_no) FROM nacos_partition_rounds WHERE job = 7)

-- insert
INSERT INTO nacos_partition_jobs (id, definition, rounds, token, paused, root) VALUES (7, E'{"name":"settle","program":"shop","table":"orders","key":"id","key_type":"integer","filter":"status = ''paid''","columns":null,"mode":{"set":"status = ''settled''"},"scheduled":false,"ordered_by":null,"repeat_if_changed":false}', E'{"number":3,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}', 0, NULL, 0) ON CONFLICT DO NOTHING

-- insert
INSERT INTO nacos_partition_jobs (id, definition, rounds, token, paused, root) VALUES (7, E'{"name":"settle","program":"shop","table":"orders","key":"id","key_type":"integer","filter":"status = ''paid''","columns":null,"mode":{"set":"status = ''settled''"},"scheduled":false,"ordered_by":null,"repeat_if_changed":false}', E'{"number":3,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}', (extract(epoch FROM statement_timestamp()) * 1000)::int8, E'it''s lost', 0) ON CONFLICT DO NOTHING

-- insert marker
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, E'\\x' FROM nacos_partition_jobs WHERE id = 7 ON CONFLICT DO NOTHING

-- restore marker
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, E'\\x' FROM nacos_partition_jobs WHERE id = 7 AND paused IS NULL ON CONFLICT DO NOTHING

-- definition
UPDATE nacos_partition_jobs SET definition = E'{"name":"settle","program":"shop","table":"orders","key":"id","key_type":"integer","filter":"status = ''paid''","columns":null,"mode":{"set":"status = ''settled''"},"scheduled":false,"ordered_by":null,"repeat_if_changed":false}', root = 0 WHERE id = 7

-- hashing
UPDATE nacos_partition_jobs SET hashed = 1 WHERE id = 7

-- pause
UPDATE nacos_partition_jobs SET paused = COALESCE(paused, E'it''s late') WHERE id = 7

-- reset
UPDATE nacos_partition_jobs SET paused = E'reset', mark = E'[1]' WHERE id = 7

-- update round
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = E'{"number":0,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}' WHERE id = 7 AND phase = 2

-- open round
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET phase = phase WHERE id = 7;
DELETE FROM nacos_partition_failures WHERE job = 7 AND (crashes = 0 OR skipped = 1 OR handled_version IS NOT NULL) AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
DELETE FROM nacos_partition_triggers WHERE job = 7 AND scheduled_at = 0 AND (SELECT phase FROM nacos_partition_jobs WHERE id = 7) = 2;
INSERT INTO nacos_partition_ledger (job, round_no, n, b) SELECT 0, 0, id, E'\\x' FROM nacos_partition_jobs WHERE id = 7 AND phase = 2 ON CONFLICT DO NOTHING;
UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = E'{"number":0,"stage":"closed","scheduled_at":0,"top":null,"served_until":null,"next_at":null,"done":0,"parked":0,"started_at":null,"cause":"schedule","is_overdue":false,"has_blocked_rows":false,"parent_cursors":{},"suspended":null,"omitted_count":0}', triggered = 0 WHERE id = 7 AND phase = 2;
COMMIT

-- tokens
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 2000;
UPDATE nacos_partition_jobs SET token = token + 1 WHERE id = 7;
SELECT token FROM nacos_partition_jobs WHERE id = 7;
UPDATE nacos_partition_jobs SET token = token + 1 WHERE id = 8;
SELECT token FROM nacos_partition_jobs WHERE id = 8;
COMMIT

