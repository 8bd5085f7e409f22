//! Start-up checks that compare the shards of one job with each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crate::db::{DbError, DbResult, Row, run_with_timeout};
use crate::model::ShardName;
use crate::sql::statements::metadata::location;
use crate::sql::{LIBRARY_IDLE_TIMEOUT, SqlDialect};
use crate::storage::{Database, STARTUP_TIMEOUT, Table};

/// The columns of a shard, in the table's order.
struct ShardColumns<'a> {
    shard: &'a ShardName,
    dialect: SqlDialect,
    /// Lowercase names and types. A type has no length, precision or display width.
    columns: Vec<(String, String)>,
}

impl<'a> ShardColumns<'a> {
    async fn read_columns(shard: &'a ShardName, table: &Table) -> DbResult<Self> {
        let columns = run_with_timeout(STARTUP_TIMEOUT, table.read_columns()).await?;
        let normalize =
            |(name, data_type): &(String, String)| (name.to_lowercase(), normalize_type(data_type));
        let mut columns = Vec::from_iter(columns.iter().map(normalize));
        columns.dedup();
        Ok(Self {
            shard,
            dialect: table.dialect,
            columns,
        })
    }

    fn find_type(&self, name: &str) -> Option<&str> {
        let column = self.columns.iter().find(|column| column.0 == name)?;
        Some(&column.1)
    }

    /// Describes the first difference. Dialects spell types differently, so only the names are
    /// compared between two of them.
    fn find_difference(&self, other: &Self, compares_order: bool) -> Option<String> {
        for (left, right) in [(self, other), (other, self)] {
            let (left_shard, right_shard) = (left.shard, right.shard);
            for (name, left_type) in &left.columns {
                let Some(right_type) = right.find_type(name) else {
                    return Some(format!(
                        "shard `{left_shard}` has a column `{name}`, and shard `{right_shard}` does \
                         not; give all shards the same columns"
                    ));
                };
                if left.dialect == right.dialect && left_type != right_type {
                    return Some(format!(
                        "column `{name}` has type `{left_type}` in shard `{left_shard}`, and \
                         `{right_type}` in shard `{right_shard}`; give all shards the same columns"
                    ));
                }
            }
        }
        let mut pairs = (1..).zip(self.columns.iter().zip(&other.columns));
        let (position, (left, right)) =
            pairs.find(|(_, (left, right))| compares_order && left.0 != right.0)?;
        Some(format!(
            "column {position} is `{}` in shard `{}`, and `{}` in shard `{}`, and a row type may \
             read columns by index; list them by name in `columns`",
            left.0, self.shard, right.0, other.shard
        ))
    }
}

/// SQLite reports a type as it was declared, such as `VARCHAR (20)` or `INTEGER` for `int`.
fn normalize_type(data_type: &str) -> String {
    let name = data_type.split('(').next().unwrap_or_default();
    name.trim().to_lowercase().replace("integer", "int")
}

/// Refuses shards whose columns differ in name or type. Their order matters only if the handler
/// `reads_rows`, not keys, and the job selects `*`.
pub(crate) async fn check_shard_columns(
    shards: &[(&ShardName, &Table)],
    reads_rows: bool,
) -> DbResult<()> {
    // The first shard of each dialect.
    let mut references: Vec<ShardColumns> = Vec::new();
    let mut compared = BTreeSet::new();
    for &(shard, table) in shards {
        if !compared.insert((table.dialect as u8, table.columns_hash)) {
            continue;
        }
        let columns = ShardColumns::read_columns(shard, table).await?;
        let compares_order = reads_rows && table.spec.columns.as_deref().is_none_or(has_wildcard);
        let compare =
            |reference: &ShardColumns| reference.find_difference(&columns, compares_order);
        if let Some(difference) = references.iter().find_map(compare) {
            return Err(DbError::Setup(difference));
        }
        if references.iter().all(|it| it.dialect != columns.dialect) {
            references.push(columns);
        }
    }
    Ok(())
}

/// Whether an item of `select_list` is `*` or `table.*`.
fn has_wildcard(select_list: &str) -> bool {
    select_list
        .split(',')
        .any(|item| item.trim().ends_with('*'))
}

/// Refuses two shards that are one table, whose rows would be handled twice.
pub(crate) async fn check_distinct_tables(shards: &[(&ShardName, &Table)]) -> DbResult<()> {
    let mut databases: Vec<&Arc<Database>> = Vec::new();
    let mut database_indexes = Vec::new();
    for (_, table) in shards {
        let known_index = (databases.iter()).position(|it| Arc::ptr_eq(it, &table.database));
        database_indexes.push(known_index.unwrap_or_else(|| {
            databases.push(&table.database);
            databases.len() - 1
        }));
    }
    let locations = match databases.len() {
        1 => vec![Location::default()],
        _ => read_locations(&databases).await?,
    };
    let mut shards_by_path = BTreeMap::new();
    for (&(shard, table), database_index) in shards.iter().zip(database_indexes) {
        let (location, (schema, name)) = (&locations[database_index], &table.path);
        let schema = match schema.is_empty() {
            true => &location.default_schema,
            false => schema,
        };
        if let Some(first) = shards_by_path.insert((location.lock_id, schema, name), shard) {
            let advice = match first.database == shard.database {
                true => "name it once in `shards`",
                false => "correct the `url` of one of their databases, or name it once in `shards`",
            };
            return Err(DbError::Setup(format!(
                "shards `{first}` and `{shard}` are the same table in the same database; {advice}"
            )));
        }
    }
    Ok(())
}

/// Where a configured database's connections lead.
#[derive(Default)]
struct Location {
    /// Equal for the databases that share their locks. `None` for SQLite.
    lock_id: Option<i64>,
    /// For SQLite, the file's path with links resolved.
    default_schema: String,
}

/// Holds a lock with a random id in each database while the later ones look for it.
async fn read_locations(databases: &[&Arc<Database>]) -> DbResult<Vec<Location>> {
    let (mut locations, mut lock_holders, mut held_ids) = (Vec::new(), Vec::new(), Vec::new());
    let mut used_at = Instant::now();
    for database in databases {
        let dialect = database.dialect;
        let probe = async {
            let mut conn = database.reads.acquire().await?;
            let query = location::get_default_schema_query(dialect);
            let row = conn.query(query).await?.into_row()?;
            let mut location = Location {
                lock_id: None,
                default_schema: row.get_optional(0, Row::get_text)?.unwrap_or_default(),
            };
            if dialect == SqlDialect::Sqlite {
                conn.release();
                return Ok(location);
            }
            // Not from `fastrand`, whose seed two processes may share.
            let lock_id = (uuid::Uuid::new_v4().as_u64_pair().0 >> 1).cast_signed();
            let script = location::build_lock_probe(dialect, lock_id, &held_ids);
            location.lock_id = Some(conn.query(script).await?.into_row()?.get_i64(0)?);
            let release = location::build_lock_release(dialect, lock_id);
            if location.lock_id == Some(lock_id) {
                held_ids.push(lock_id);
                lock_holders.push((conn, release));
            } else {
                // Two names may share a pooler that has few connections.
                conn.run(release).await?;
                conn.release();
            }
            Ok(location)
        };
        locations.push(run_with_timeout(STARTUP_TIMEOUT, probe).await?);
        // MySQL would end an idle holder's session, and its lock.
        if used_at.elapsed() > LIBRARY_IDLE_TIMEOUT / 3 {
            used_at = Instant::now();
            for (conn, _) in &mut lock_holders {
                run_with_timeout(STARTUP_TIMEOUT, conn.query("SELECT 1")).await?;
            }
        }
    }
    // An error here means that a lock may have ended early, with its session.
    for (mut conn, release) in lock_holders {
        run_with_timeout(STARTUP_TIMEOUT, conn.run(release)).await?;
        conn.release();
    }
    Ok(locations)
}

#[cfg(test)]
mod tests {
    use super::*;
    use SqlDialect::{MySql, Sqlite};

    /// Compares `id INTEGER, note VARCHAR(20)` on SQLite with `declarations`.
    fn compare(dialect: SqlDialect, declarations: &str, compares_order: bool) -> Option<String> {
        let [first, second] = ["t_0", "t_1"].map(|table| ShardName {
            database: Some("ds".into()),
            table: table.into(),
        });
        let parse = |shard, dialect, declarations: &str| {
            let columns = declarations.split(", ").flat_map(|it| it.split_once(' '));
            let columns = columns.map(|(name, data_type)| (name.into(), normalize_type(data_type)));
            ShardColumns {
                shard,
                dialect,
                columns: columns.collect(),
            }
        };
        parse(&first, Sqlite, "id INTEGER, note VARCHAR(20)")
            .find_difference(&parse(&second, dialect, declarations), compares_order)
    }

    #[test]
    fn differing_column_is_named_with_both_shards() {
        for (dialect, declarations, expected) in [
            (
                Sqlite,
                "id int",
                "`ds.t_0` has a column `note`, and shard `ds.t_1`",
            ),
            (
                MySql,
                "id int, note text, tag int",
                "`ds.t_1` has a column `tag`, and shard `ds.t_0`",
            ),
            (
                Sqlite,
                "id int, note blob",
                "`note` has type `varchar` in shard `ds.t_0`, and `blob` in",
            ),
            (
                Sqlite,
                "note varchar, id int",
                "column 1 is `id` in shard `ds.t_0`, and `note` in",
            ),
        ] {
            let difference = compare(dialect, declarations, true).unwrap();
            assert!(difference.contains(expected), "{difference}");
        }
    }

    #[test]
    fn length_spelling_and_unused_order_are_accepted() {
        assert_eq!(compare(Sqlite, "id int(11), note varchar (99)", true), None);
        assert_eq!(compare(Sqlite, "note varchar, id int", false), None);
        assert_eq!(compare(MySql, "id bigint, note text", true), None);
    }

    #[test]
    fn multiplication_is_not_a_wildcard() {
        assert!(has_wildcard("*, 1 AS one") && has_wildcard("id, t.* "));
        assert!(!has_wildcard("id, price * 2, (SELECT count(*) FROM lines)"));
    }
}
