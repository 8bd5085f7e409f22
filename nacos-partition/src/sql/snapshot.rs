//! Compares statements with the files in `snapshots/`. `UPDATE_EXPECT=1` rewrites them.

use super::{Column, Comparison, Script, Sql, SqlDialect, TableKey, TableSchema, sql};
use crate::model::{JobId, JobKind, JobSpec, KeyKind, RowAction};

/// Named statements or fragments.
#[derive(Default)]
pub(crate) struct Snapshot(String);

impl Snapshot {
    pub fn add(&mut self, name: &str, script: impl Into<Script>) {
        self.0 += &format!("-- {name}\n{}\n\n", script.into().as_str());
    }

    /// Omits a statement that the dialect lacks.
    pub fn add_optional(&mut self, name: &str, script: Option<impl Into<Script>>) {
        if let Some(script) = script {
            self.add(name, script);
        }
    }
}

/// Calls `build` with a fixture for each dialect, and checks `snapshots/TOPIC.DIALECT.sql`.
pub(crate) fn assert_snapshots(topic: &str, build: impl Fn(TableSchema, &mut Snapshot)) {
    use SqlDialect::{MariaDb, MySql, Postgres, Sqlite};
    for dialect in [Postgres, MySql, MariaDb, Sqlite] {
        let mut snapshot = Snapshot::default();
        build(create_table_schema(dialect), &mut snapshot);
        let name = format!("{dialect:?}").to_lowercase();
        let path = format!(
            "{}/src/sql/snapshots/{topic}.{name}.sql",
            env!("CARGO_MANIFEST_DIR")
        );
        expect_test::expect_file![path].assert_eq(&snapshot.0);
    }
}

/// A column of the fixture's table.
pub(crate) fn create_column(dialect: SqlDialect, name: &str, kind: KeyKind) -> Column {
    let sql = dialect.quote_path(&["orders", name]);
    Column {
        name: name.into(),
        sql,
        kind,
        comparison: Comparison::Plain,
    }
}

/// A continuous job with `filter` and `set` on the table `orders`, whose key is an integer.
fn create_table_schema(dialect: SqlDialect) -> TableSchema {
    let name: Sql = dialect.quote_identifier("orders");
    let only = if dialect == SqlDialect::Postgres {
        "ONLY "
    } else {
        ""
    };
    TableSchema {
        dialect,
        server: Default::default(),
        spec: JobSpec {
            role: Default::default(),
            after: Vec::new(),
            name: "settle".into(),
            program: "shop".into(),
            table: "orders".into(),
            key: "id".into(),
            key_type: Some("integer".into()),
            filter: Some("status = 'paid'".into()),
            columns: None,
            kind: JobKind::Continuous(RowAction::Update("status = 'settled'".into())),
            due: None,
            ordered_by: None,
            fair_by: None,
            repeat_if_changed: false,
            takes_batch: false,
        },
        job_id: JobId(7),
        key: TableKey::new(
            dialect,
            &name,
            vec![create_column(dialect, "id", KeyKind::Int)],
        ),
        due: None,
        group: None,
        tenant: None,
        path: (String::new(), "orders".into()),
        only_name: sql!("{only}{name}", only, name),
        quoted_name: name,
        value_column: Some(dialect.quote_path(&["orders", "status"])),
        key_index: "PRIMARY".into(),
        local_time_columns: Vec::new(),
        may_ignore_writes: false,
        row_version: None,
        digest_slot: None,
        key_range: Default::default(),
    }
}
