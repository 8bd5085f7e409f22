-- state update
UPDATE nacos_partition_jobs SET alerts = E'["it''s"]' WHERE id = 7

