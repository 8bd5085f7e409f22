-- version
CAST((CASE WHEN typeof("orders"."amount") IN ('text', 'blob') THEN octet_length("orders"."amount") || typeof("orders"."amount") || "orders"."amount" ELSE quote("orders"."amount") || ',' END || (CASE WHEN typeof("orders"."paid_at") IN ('text', 'blob') THEN octet_length("orders"."paid_at") || typeof("orders"."paid_at") || "orders"."paid_at" ELSE quote("orders"."paid_at") || ',' END || CASE WHEN typeof("orders"."rate") IN ('text', 'blob') THEN octet_length("orders"."rate") || typeof("orders"."rate") || "orders"."rate" ELSE quote("orders"."rate") || ',' END)) AS BLOB)

