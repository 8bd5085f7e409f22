//! Resolving a job's table and columns in the database's catalog.

mod features;
mod key_change;
mod keys;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::db::{DbError, DbResult, Row};
use crate::model::{DueSpec, JobId, JobSpec, RowAction};
use crate::sql::lexer::split_qualified_name;
use crate::sql::statements::reads::checks::extract_names;
use crate::sql::{DueColumn, DueType, Sql, TableSchema, sql};
use crate::storage::{Database, Table};
use keys::ColumnResolver;

/// A column as the catalog describes it.
struct CatalogColumn {
    name: String,
    data_type: String,
    /// The type with its length, scale or labels.
    declaration: String,
    has_other_encoding: bool,
}

impl CatalogColumn {
    async fn read_all(database: &Database, path: &(String, String)) -> DbResult<Vec<Self>> {
        let query = database.dialect.build_columns_query(&path.0, &path.1);
        let rows = database.reads.query(query).await?.rows;
        let decode = |row: &Row| {
            Ok(Self {
                name: row.get_text(0)?,
                data_type: row.get_text(1)?,
                declaration: row.get_text(2)?,
                has_other_encoding: row.get_i64(3)? == 1,
            })
        };
        rows.iter().map(decode).collect()
    }

    /// Finds the column that the job option `option` names. An exact match has precedence.
    fn find_by_name<'a>(
        columns: &'a [Self],
        table_name: &str,
        option: &str,
        requested: &str,
    ) -> DbResult<&'a Self> {
        let requested = split_qualified_name(requested.trim()).join(".");
        let exact = columns.iter().find(|it| it.name == requested);
        let has_name = |column: &&Self| column.name.eq_ignore_ascii_case(&requested);
        exact.or(columns.iter().find(has_name)).ok_or_else(|| {
            let names = Vec::from_iter(columns.iter().map(|it| it.name.as_str())).join(", ");
            DbError::Setup(format!(
                "table `{table_name}` has no column `{requested}`; set `{option}` to one of: {names}"
            ))
        })
    }

    fn build_due_column(
        &self,
        database: &Database,
        table: &Sql,
        spec: &DueSpec,
    ) -> DbResult<DueColumn> {
        let (dialect, name, data_type) = (database.dialect, &self.name, &self.data_type);
        let value_type =
            DueType::from_column(dialect, data_type, spec.unit).map_err(|problem| {
                DbError::Setup(format!("column `{name}` has type `{data_type}`, {problem}"))
            })?;
        // Without `database.timezone`, sessions use UTC. An offset has no transitions either.
        let zone = database.config.timezone.as_ref();
        let has_zone = zone.is_some_and(|zone| !zone.starts_with(['+', '-']));
        Ok(DueColumn::new(
            dialect, table, name, value_type, spec, has_zone,
        ))
    }
}

/// Returns the schema and the name of `table_name`, as the catalog spells them.
async fn read_table_path(database: &Database, table_name: &str) -> DbResult<(String, String)> {
    let parts = split_qualified_name(table_name);
    let query = database.dialect.build_table_query(table_name, &parts);
    let Some(row) = database.reads.query(query).await?.rows.pop() else {
        return Err(DbError::Setup(format!(
            "table `{table_name}` does not exist, or this account cannot see it; \
             check `table` and `{}`",
            database.config.format_key("url")
        )));
    };
    match row.get_optional(2, Row::get_text)? {
        Some(problem) => Err(DbError::Setup(format!(
            "`{table_name}` cannot be used: {problem}"
        ))),
        None => Ok((row.get_text(0)?, row.get_text(1)?)),
    }
}

/// Also returns the value of `Table::columns_hash`.
async fn read_table_schema(database: &Database, mut spec: JobSpec) -> DbResult<(TableSchema, u64)> {
    let (dialect, table_name) = (database.dialect, spec.table.trim());
    let path = read_table_path(database, table_name).await?;
    let (schema, name) = &path;
    let parts = [schema, name].into_iter().filter(|part| !part.is_empty());
    let quoted_name = dialect.quote_path(&Vec::from_iter(parts));
    let columns = CatalogColumn::read_all(database, &path).await?;
    let resolver = ColumnResolver {
        database,
        table_name,
        quoted_name: &quoted_name,
        columns: &columns,
    };
    let (key, key_index) = resolver.resolve_key(&path, &spec.key).await?;
    let group = match &spec.ordered_by {
        Some(requested) => Some(resolver.resolve_column("ordered_by", requested).await?),
        None => None,
    };
    let tenant = match &spec.fair_by {
        Some(requested) => Some(resolver.resolve_column("fair_by", requested).await?),
        None => None,
    };
    let resolve_due = |due: &DueSpec| {
        CatalogColumn::find_by_name(&columns, table_name, "due", &due.column)?.build_due_column(
            database,
            &quoted_name,
            due,
        )
    };
    let due = spec.due.as_ref().map(resolve_due).transpose()?;
    let local_time_columns = columns
        .iter()
        .filter(|column| dialect.has_unknown_time_zone(&column.data_type))
        .map(|column| column.name.to_lowercase())
        .collect();
    let may_ignore_writes = match dialect.build_write_interceptor_query(schema, name) {
        Some(query) => database.has_rows(query).await?,
        None => false,
    };
    // One that `filter` names cannot be dropped while the job runs.
    let filter_names = extract_names(spec.filter.as_deref().unwrap_or_default(), dialect);
    let value_column = (columns.iter().filter(|it| !key.has_column(&it.name)))
        .min_by_key(|it| !filter_names.contains(&it.name.to_lowercase()))
        .map(|it| Sql::join([&quoted_name, &dialect.quote_identifier(&it.name)], "."));
    let job_id = JobId::from_identity(&[schema, name, &spec.name]);
    spec.key_type = Some(key_change::format_key_type(&key.kind));
    let names_and_types = Vec::from_iter(columns.iter().map(|it| (&it.name, &it.data_type)));
    let columns_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(names_and_types);
    let schema = TableSchema {
        dialect,
        server: database.server_traits,
        spec,
        job_id,
        key,
        due,
        group,
        tenant,
        path,
        only_name: quoted_name.clone(),
        quoted_name,
        key_index,
        value_column,
        local_time_columns,
        may_ignore_writes,
        row_version: None,
        digest_slot: None,
        key_range: Default::default(),
    };
    Ok((schema, columns_hash))
}

impl Table {
    /// Looks up the table and its columns. The error message names the option to change.
    pub async fn resolve(database: Arc<Database>, spec: JobSpec) -> DbResult<Self> {
        let (schema, columns_hash) = read_table_schema(&database, spec).await?;
        let mut table = Self {
            schema,
            columns_hash,
            database,
            prepared_statements: None,
            change_check: None,
            read_state: Default::default(),
            key_check_cursor: Default::default(),
            accepts_row_security: false,
            reuses_keys: false,
            next_storage_id_read: Mutex::new(Instant::now()),
            next_checkpoint_write: Mutex::new(Instant::now()),
            checked_start: Mutex::default(),
        };
        if table.get_catalog().supports_only_keyword().await? {
            table.schema.only_name = sql!("ONLY {name}", name = table.quoted_name);
        }
        let kind = &table.spec.kind;
        if kind.is_once() || kind.get_action() == Some(&RowAction::Delete) {
            table.reuses_keys = table.get_catalog().can_reuse_keys().await?;
        }
        table.sample_variant_columns().await;
        Ok(table)
    }

    /// Makes the key's columns the job's `columns`.
    pub fn select_key_columns(&mut self) {
        let names = self
            .key
            .columns
            .iter()
            .map(|it| self.dialect.quote_identifier(&it.name));
        self.schema.spec.columns = Some(Sql::join(names, ", ").into_string());
    }

    /// The current name and type of each column.
    pub(super) async fn read_columns(&self) -> DbResult<Vec<(String, String)>> {
        let columns = CatalogColumn::read_all(&self.database, &self.path).await?;
        Ok(columns
            .into_iter()
            .map(|it| (it.name, it.data_type))
            .collect())
    }
}
