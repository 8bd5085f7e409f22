-- throttle query
SELECT CAST((SELECT COUNT(*) FROM flags
) AS TEXT)

