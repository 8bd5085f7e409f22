-- state update
UPDATE nacos_partition_jobs SET alerts = '["it''s"]' WHERE id = 7

