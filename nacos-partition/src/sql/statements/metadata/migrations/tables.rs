//! The metadata tables in their current form.

use crate::sql::SqlDialect;

/// `{text}` and `{bytes}` in `columns` stand for the dialect's types.
#[derive(Debug, PartialEq)]
pub(crate) struct MetadataTable {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    pub constraints: &'static [&'static str],
    /// Whether SQLite stores it in the lease file.
    is_lease_table: bool,
}

/// In creation order, by which the migration planner distinguishes an interrupted creation from data loss.
pub(crate) const TABLES: [&MetadataTable; 12] = [
    &VERSION_TABLE,
    &JOBS,
    &LEDGER,
    &FAILURES,
    &ROUNDS,
    &PARKED,
    &TRIGGERS,
    &AUDIT,
    &EVICTIONS,
    &CLAIMS,
    &NODES,
    &LEASES,
];

pub(crate) const VERSION_TABLE: MetadataTable = MetadataTable {
    name: "nacos_partition_version",
    columns: &[
        "version BIGINT NOT NULL PRIMARY KEY",
        "step BIGINT NOT NULL DEFAULT 0",
        "history_lost SMALLINT NOT NULL DEFAULT 0",
    ],
    constraints: &[],
    is_lease_table: false,
};

pub(crate) const JOBS: MetadataTable = MetadataTable {
    name: "nacos_partition_jobs",
    columns: &[
        "id BIGINT NOT NULL PRIMARY KEY",
        "definition {text} NOT NULL",
        "token BIGINT NOT NULL DEFAULT 0",
        "hashed SMALLINT NOT NULL DEFAULT 0",
        "paused {text}",
        "triggered SMALLINT NOT NULL DEFAULT 0",
        "phase BIGINT NOT NULL DEFAULT 0",
        "rounds {text} NOT NULL",
        "mark {text}",
        "evicted_at BIGINT NOT NULL DEFAULT 0",
        "record_until BIGINT NOT NULL DEFAULT 0",
        "requests BIGINT NOT NULL DEFAULT 0",
        "root BIGINT NOT NULL DEFAULT 0",
        "alerts {text}",
        "tuning {text}",
    ],
    constraints: &[],
    is_lease_table: false,
};

pub(crate) const LEDGER: MetadataTable = MetadataTable {
    name: "nacos_partition_ledger",
    columns: &[
        "job BIGINT NOT NULL",
        "round_no BIGINT NOT NULL",
        "n BIGINT NOT NULL",
        "b {bytes} NOT NULL",
        "key_width SMALLINT",
        "key_count SMALLINT",
        "first_key BIGINT",
        "last_key BIGINT",
        "content {bytes}",
    ],
    constraints: &["PRIMARY KEY (job, round_no, n, b)"],
    is_lease_table: false,
};

pub(crate) const FAILURES: MetadataTable = MetadataTable {
    name: "nacos_partition_failures",
    columns: &[
        "job BIGINT NOT NULL",
        "n BIGINT NOT NULL",
        "b {bytes} NOT NULL",
        "attempts BIGINT NOT NULL",
        "pauses BIGINT NOT NULL",
        "next_at BIGINT",
        "skipped SMALLINT NOT NULL DEFAULT 0",
        "error {text} NOT NULL",
        "failed_at BIGINT NOT NULL",
        "handled_version BIGINT",
        "crashes SMALLINT NOT NULL DEFAULT 0",
        "recorder BIGINT NOT NULL DEFAULT 0",
    ],
    constraints: &["PRIMARY KEY (job, n, b)", "UNIQUE (job, next_at, n, b)"],
    is_lease_table: false,
};

pub(crate) const ROUNDS: MetadataTable = MetadataTable {
    name: "nacos_partition_rounds",
    columns: &[
        "job BIGINT NOT NULL",
        "round_no BIGINT NOT NULL",
        "scheduled_at BIGINT NOT NULL",
        "started_at BIGINT",
        "ended_at BIGINT NOT NULL",
        "cause {text} NOT NULL",
        "done BIGINT NOT NULL DEFAULT 0",
        "parked BIGINT NOT NULL DEFAULT 0",
        "skipped BIGINT NOT NULL DEFAULT 0",
    ],
    constraints: &["PRIMARY KEY (job, round_no)"],
    is_lease_table: false,
};

pub(crate) const PARKED: MetadataTable = MetadataTable {
    name: "nacos_partition_parked",
    columns: &[
        "job BIGINT NOT NULL",
        "round_no BIGINT NOT NULL",
        "n BIGINT NOT NULL",
        "b {bytes} NOT NULL",
        "state SMALLINT NOT NULL",
        "attempts BIGINT NOT NULL",
        "error {text} NOT NULL",
        "failed_at BIGINT NOT NULL",
        "handled_version BIGINT",
    ],
    constraints: &[
        "PRIMARY KEY (job, round_no, n, b)",
        "UNIQUE (job, state, round_no, n, b)",
    ],
    is_lease_table: false,
};

pub(crate) const TRIGGERS: MetadataTable = MetadataTable {
    name: "nacos_partition_triggers",
    columns: &["job BIGINT NOT NULL", "scheduled_at BIGINT NOT NULL"],
    constraints: &["PRIMARY KEY (job, scheduled_at)"],
    is_lease_table: false,
};

pub(crate) const AUDIT: MetadataTable = MetadataTable {
    name: "nacos_partition_audit",
    columns: &[
        "job BIGINT NOT NULL",
        "recorded_at BIGINT NOT NULL",
        "id BIGINT NOT NULL",
        "entry {text} NOT NULL",
    ],
    constraints: &["PRIMARY KEY (job, recorded_at, id)"],
    is_lease_table: false,
};

pub(crate) const EVICTIONS: MetadataTable = MetadataTable {
    name: "nacos_partition_evictions",
    columns: &[
        "node BIGINT NOT NULL PRIMARY KEY",
        "evicted_at BIGINT NOT NULL",
        "joined BIGINT NOT NULL",
        "profile {text} NOT NULL",
    ],
    constraints: &[],
    is_lease_table: false,
};

pub(crate) const CLAIMS: MetadataTable = MetadataTable {
    name: "nacos_partition_claims",
    columns: &[
        "job BIGINT NOT NULL",
        "node BIGINT NOT NULL",
        "seq BIGINT NOT NULL DEFAULT 0",
        "batch BIGINT NOT NULL DEFAULT 0",
        "claim {text} NOT NULL",
    ],
    constraints: &["PRIMARY KEY (job, node)"],
    is_lease_table: false,
};

pub(crate) const NODES: MetadataTable = MetadataTable {
    name: "nacos_partition_nodes",
    columns: &[
        "id BIGINT NOT NULL PRIMARY KEY",
        "joined BIGINT NOT NULL",
        "profile {text} NOT NULL",
        "stats {text} NOT NULL",
    ],
    constraints: &[],
    is_lease_table: true,
};

/// Separate from [`NODES`], because a row binlog stores two images of every updated row.
pub(crate) const LEASES: MetadataTable = MetadataTable {
    name: "nacos_partition_leases",
    columns: &[
        "id BIGINT NOT NULL PRIMARY KEY",
        "counter BIGINT NOT NULL",
        "reserved {text}",
        "reserved_at BIGINT",
    ],
    constraints: &[],
    is_lease_table: true,
};

impl MetadataTable {
    pub fn is_in_lease_file(&self, dialect: SqlDialect) -> bool {
        dialect == SqlDialect::Sqlite && self.is_lease_table
    }

    pub fn get_column_definition(&self, column: &str) -> &'static str {
        let mut definitions = self.columns.iter();
        let definition =
            definitions.find(|definition| definition.split(' ').next() == Some(column));
        definition.expect("a step adds only columns that its table declares")
    }
}
