//! Queries about the server and its tables, and the meaning of column types.

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use super::postgres::fold_case;
use crate::model::{KeyKind, TimeKind};
use crate::sql::{Sql, sql};

/// Matches the PostgreSQL triggers that can change or skip a row.
const BEFORE_ROW: &str = "tgtype & 3 = 3";

impl SqlDialect {
    /// The arguments are from [`build_columns_query`](Self::build_columns_query).
    pub fn get_key_kind(self, column_type: &str, declaration: &str) -> Option<KeyKind> {
        let variant = |is_numeric| KeyKind::Variant {
            is_numeric,
            holds_bytes: false,
        };
        let contains = |word: &str| column_type.to_ascii_uppercase().contains(word);
        Some(match (self, column_type.trim_end_matches(" unsigned")) {
            (Postgres, "int2" | "int4" | "int8") => KeyKind::Int,
            (Postgres, "text" | "varchar" | "bpchar" | "citext") => KeyKind::Text,
            (Postgres, "bytea") => KeyKind::Bytes,
            (Postgres, "uuid") => KeyKind::Uuid,
            (Postgres, "numeric") | (MySql | MariaDb, "decimal")
                if is_whole_decimal(declaration) =>
            {
                KeyKind::Decimal
            }
            (Postgres | MySql | MariaDb, "date") => KeyKind::Time(TimeKind::Date),
            (Postgres | MySql | MariaDb, "time") => KeyKind::Time(TimeKind::TimeOfDay),
            (Postgres, "timestamp") | (MySql | MariaDb, "datetime") => {
                KeyKind::Time(TimeKind::DateTime)
            }
            (Postgres, "timestamptz") | (MySql | MariaDb, "timestamp") => {
                KeyKind::Time(TimeKind::Instant)
            }
            (MySql | MariaDb, _) if column_type == "bigint unsigned" => KeyKind::Unsigned,
            (MySql | MariaDb, "tinyint" | "smallint" | "mediumint" | "int" | "bigint") => {
                KeyKind::Int
            }
            (MySql | MariaDb, "char" | "varchar" | "tinytext" | "text" | "uuid" | "enum") => {
                KeyKind::Text
            }
            (MySql | MariaDb, "binary" | "varbinary") => KeyKind::Bytes,
            // SQLite's own rules for a column's affinity.
            (Sqlite, _) if contains("INT") => KeyKind::Int,
            (Sqlite, _) if contains("CHAR") || contains("CLOB") || contains("TEXT") => {
                if contains("UUID") {
                    variant(false)
                } else {
                    KeyKind::Text
                }
            }
            (Sqlite, _) if contains("BLOB") || contains("BINARY") => KeyKind::Bytes,
            (Sqlite, _)
                if ["UUID", "GUID", "DATE", "TIME", "ENUM"]
                    .into_iter()
                    .any(contains)
                    || ((contains("DECIMAL") || contains("NUMERIC"))
                        && is_whole_decimal(declaration)) =>
            {
                variant(true)
            }
            _ => return None,
        })
    }

    /// Whether a column of this type holds local times, on a server whose zone cannot be determined.
    pub fn has_unknown_time_zone(self, column_type: &str) -> bool {
        self == Postgres && matches!(column_type, "timestamp" | "date" | "time")
    }

    /// Selects whether the server is read-only, and its time zone.
    pub fn get_server_properties_query(self) -> &'static str {
        match self {
            // sqlx sets the session's zone as it connects, which hides the configured one. `initdb`
            // gives `log_timezone` the same value, but a later edit need not.
            Postgres => {
                "SELECT (pg_is_in_recovery() OR current_setting('transaction_read_only')::bool)::int, \
         COALESCE((SELECT split_part(setting, '=', 2) \
           FROM pg_db_role_setting, unnest(setconfig) setting WHERE setting ILIKE 'timezone=%' \
           AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
           AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) \
           ORDER BY setrole DESC, setdatabase DESC LIMIT 1), current_setting('log_timezone'))"
            }
            MySql | MariaDb => {
                "SELECT CONCAT(@@global.read_only) NOT IN ('0', 'OFF') \
           OR CONCAT(@@global.innodb_read_only) NOT IN ('0', 'OFF'), \
         IF(@@global.time_zone = 'SYSTEM', @@global.system_time_zone, @@global.time_zone)"
            }
            Sqlite => "SELECT 0, 'UTC'",
        }
    }

    /// Selects the name of any column that holds times without a zone, in the default schema or
    /// in `schema`. `None` if sessions have no zones.
    pub fn build_local_time_query(self, schema: &str) -> Option<Sql> {
        let schema = self.quote_text(schema);
        match self {
            Postgres => Some(build_postgres_local_time_query(schema, "TRUE".into())),
            MySql | MariaDb => Some(sql!(
                "SELECT CONCAT(table_name, '.', column_name) FROM information_schema.columns \
             WHERE table_schema IN (DATABASE(), {schema}) AND data_type IN ('datetime', 'date', 'time') \
             LIMIT 1",
                schema
            )),
            Sqlite => None,
        }
    }

    /// The same for a column that a default or a trigger may fill, if the zone cannot be determined.
    pub fn build_generated_local_time_query(self, schema: &str) -> Option<Sql> {
        let condition = sql!(
            "a.atthasdef OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND {BEFORE_ROW})",
            BEFORE_ROW
        );
        (self == Postgres)
            .then(|| build_postgres_local_time_query(self.quote_text(schema), condition))
    }

    /// At most one row: the table's schema (empty if implied), its name, and why it cannot be
    /// used, or NULL. `name` is as the user wrote it, and `parts` is the same unquoted.
    pub fn build_table_query(self, name: &str, parts: &[String]) -> Sql {
        match self {
            // As in psql an unquoted name is folded, but one that exists only as written is found too.
            Postgres => {
                let folded = build_regclass(&fold_case(name, parts));
                let exact = build_regclass(parts);
                sql!(
                    "SELECT n.nspname::text, c.relname::text, \
             CASE WHEN c.relkind NOT IN ('r', 'p', 'm') THEN 'it is not a table' END \
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
             WHERE c.oid = COALESCE({folded}, {exact})",
                    folded,
                    exact
                )
            }
            MySql | MariaDb => {
                // Under MariaDB's `EMPTY_STRING_IS_NULL`, an empty literal would be NULL.
                let schema = if parts.len() > 1 { &parts[0] } else { "" };
                let condition = build_mysql_table_condition("t", schema, &parts[parts.len() - 1]);
                sql!(
                    "SELECT IF(t.table_schema = DATABASE(), SPACE(0), t.table_schema), t.table_name, \
             CASE WHEN t.engine IS NULL THEN 'it is not a table' \
               WHEN t.engine IN ('MyISAM', 'Aria', 'MEMORY', 'ARCHIVE', 'CSV') \
               THEN 'its engine has no transactions; convert it to InnoDB' END \
             FROM information_schema.tables t WHERE {condition}",
                    condition
                )
            }
            Sqlite => {
                let name = self.quote_text(parts.join(".").trim_start_matches("main."));
                sql!(
                    "SELECT '', name, CASE WHEN type <> 'table' THEN 'it is not a table' END \
             FROM sqlite_master WHERE type IN ('table', 'view') AND name = {name} COLLATE NOCASE",
                    name
                )
            }
        }
    }

    /// A row for each column: its name, its type, its declaration with any length, scale or
    /// labels, and 1 if it is MySQL text in another character set than `utf8mb4`.
    pub fn build_columns_query(self, schema: &str, table: &str) -> Sql {
        match self {
            Postgres => sql!(
                "SELECT a.attname::text, CASE WHEN b.typtype = 'e' THEN 'text' ELSE b.typname::text END, \
             format_type(b.oid, greatest(a.atttypmod, t.typtypmod)), 0 \
             FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid \
             JOIN pg_type b ON b.oid = COALESCE(NULLIF(t.typbasetype, 0), t.oid) \
             WHERE a.attrelid = {oid} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum",
                oid = build_regclass(&[schema, table])
            ),
            MySql | MariaDb => sql!(
                "SELECT c.column_name, \
             CONCAT_WS(' ', c.data_type, IF(c.data_type <> 'enum' AND c.column_type LIKE '%unsigned%', 'unsigned', NULL)), \
             c.column_type, IFNULL(c.character_set_name <> 'utf8mb4', 0) \
             FROM information_schema.columns c WHERE {condition} ORDER BY c.ordinal_position",
                condition = build_mysql_table_condition("c", schema, table),
            ),
            Sqlite => sql!(
                "SELECT name, type, type, 0 FROM pragma_table_xinfo({table})",
                table = self.quote_text(table)
            ),
        }
    }

    /// A row for each column of each unique index on all rows, the primary key first: the index,
    /// the column or NULL for an expression, 1 if it descends, on PostgreSQL 1 if its NULLs
    /// are reversed, and 1 if it is `NOT NULL` in all rows.
    pub fn build_unique_indexes_query(self, schema: &str, table: &str) -> Sql {
        match self {
            // The bits of `indoption` are DESC and NULLS FIRST, which is the default for DESC.
            Postgres => sql!(
                "SELECT i.indexrelid::regclass::text, a.attname::text, i.indoption[n] & 1, \
             (i.indoption[n] & 3 IN (1, 2))::int, (a.attnotnull IS TRUE AND NOT EXISTS \
               (SELECT FROM pg_constraint WHERE conrelid = i.indrelid AND contype = 'n' AND NOT convalidated))::int \
             FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) n \
             LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n] \
             WHERE i.indrelid = {oid} AND i.indisunique AND i.indisvalid AND i.indpred IS NULL \
             ORDER BY NOT i.indisprimary, 1, n",
                oid = build_regclass(&[schema, table])
            ),
            MySql | MariaDb => sql!(
                "SELECT s.index_name, s.column_name, s.collation <=> 'D', 0, s.nullable <> 'YES' \
             FROM information_schema.statistics s WHERE {condition} AND s.non_unique = 0 \
             ORDER BY s.index_name <> 'PRIMARY', s.index_name, s.seq_in_index",
                condition = build_mysql_table_condition("s", schema, table),
            ),
            // A primary key that is the rowid has no index.
            Sqlite => sql!(
                "SELECT l.name, c.name, c.\"desc\", 0, \
               EXISTS (SELECT 1 FROM pragma_table_xinfo({table}) WHERE cid = c.cid AND \"notnull\"), l.origin <> 'pk', c.seqno \
             FROM pragma_index_list({table}) l, pragma_index_xinfo(l.name) c \
             WHERE l.\"unique\" AND NOT l.partial AND c.key \
             UNION ALL SELECT 'primary', name, 0, 0, 0, 0, 0 FROM pragma_table_xinfo({table}) WHERE pk \
             AND NOT EXISTS (SELECT 1 FROM pragma_index_list({table}) WHERE origin = 'pk') \
             ORDER BY 6, 1, 7",
                table = self.quote_text(table)
            ),
        }
    }

    /// Selects a row if a trigger or a policy may exclude one of the table's rows from a write.
    pub fn build_write_interceptor_query(self, schema: &str, table: &str) -> Option<Sql> {
        match self {
            // The bits of 24 are DELETE and UPDATE.
            Postgres => Some(sql!(
                "SELECT 1 FROM pg_trigger WHERE {BEFORE_ROW} AND tgtype & 24 <> 0 \
             AND tgrelid IN (SELECT {oid} UNION SELECT relid FROM pg_partition_tree({oid})) \
             UNION SELECT 1 WHERE row_security_active({oid})",
                BEFORE_ROW,
                oid = build_regclass(&[schema, table])
            )),
            MySql | MariaDb => None,
            Sqlite => Some(sql!(
                "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE",
                table = self.quote_text(table)
            )),
        }
    }

    /// Selects a value that changes when the table is truncated, if the database has one.
    pub fn build_storage_id_query(self, schema: &str, table: &str) -> Option<Sql> {
        let view = match self {
            Postgres => {
                let oid = build_regclass(&[schema, table]);
                return Some(sql!("SELECT pg_relation_filenode({oid})::int8", oid));
            }
            MySql => "innodb_tables",
            MariaDb => "innodb_sys_tables",
            Sqlite => return None,
        };
        Some(sql!(
            "SELECT MAX(table_id) FROM information_schema.{view} \
             WHERE CAST(name AS BINARY) = CAST(CONCAT({schema}, '/', {table}) AS BINARY)",
            view,
            schema = build_mysql_schema(schema),
            table = self.quote_text(table)
        ))
    }
}

/// Whether a type such as `decimal(20,0)` has no fraction, and fits 128 bits.
fn is_whole_decimal(declaration: &str) -> bool {
    let arguments = declaration.split(['(', ')']).nth(1).unwrap_or_default();
    let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
    scale.trim() == "0" && matches!(precision.trim().parse(), Ok(..=38_u32))
}

fn build_regclass(parts: &[impl AsRef<str>]) -> Sql {
    let name = Postgres.quote_text(Postgres.quote_path(parts).as_str());
    sql!("to_regclass({name})", name)
}

fn build_postgres_local_time_query(schema: Sql, condition: Sql) -> Sql {
    sql!(
        "SELECT c.relname || '.' || a.attname FROM pg_attribute a \
             JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p') \
             JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type t ON t.oid = a.atttypid \
             WHERE COALESCE(NULLIF(t.typbasetype, 0), t.oid) = ANY('{{timestamp,date,time}}'::regtype[]) \
             AND (n.nspname = ANY(current_schemas(false)) OR n.nspname = {schema}) AND ({condition}) LIMIT 1",
        schema,
        condition
    )
}

fn build_mysql_schema(schema: &str) -> Sql {
    match schema {
        "" => "DATABASE()".into(),
        _ => MySql.quote_text(schema),
    }
}

pub(crate) fn build_mysql_table_condition(alias: &'static str, schema: &str, table: &str) -> Sql {
    sql!(
        "{alias}.table_schema = {schema} AND {alias}.table_name = {table}",
        alias,
        schema = build_mysql_schema(schema),
        table = MySql.quote_text(table)
    )
}
