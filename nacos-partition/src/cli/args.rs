//! The command line. The doc comments here are its help.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use crate::sql::statements::metadata::migrations::steps::STEP_COUNT;

/// Inspect and manage a nacos-partition cluster through its database
#[derive(Parser)]
#[command(name = "nacos-partition", version)]
pub(super) struct Args {
    /// The configuration file [default: $NACOS_PARTITION_CONFIG, or ./Nacos.toml]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    #[command(flatten)]
    Cluster(ClusterCommand),
    /// Check the configuration, Nacos, privileges, keys and query plans
    Doctor,
    /// Print the statements that create or upgrade the library's tables
    Schema {
        /// [default: that of `database.url`]
        database: Option<DatabaseKind>,
        /// Print the migration steps after this one instead; format 1 is step 0
        #[arg(long, value_name = "STEP", num_args = 0..=1, default_missing_value = "0")]
        #[arg(value_parser = clap::value_parser!(i64).range(0..STEP_COUNT))]
        upgrade: Option<i64>,
        /// Print only the DDL, for a subscriber of PostgreSQL's logical replication
        #[arg(long)]
        subscriber: bool,
    },
    /// Create or upgrade the library's tables in every database, for nodes whose account has no DDL rights
    Migrate,
    /// Write a commented Nacos.toml
    Init,
}

/// The commands that need the library's tables.
#[derive(Subcommand)]
pub(super) enum ClusterCommand {
    /// Show the jobs, their backlogs and their nodes
    Status {
        /// Show only this job
        job: Option<String>,
        /// Refresh every second; with --json, print a line each time
        #[arg(short, long)]
        watch: bool,
    },
    /// Show a row's owner, whether it is pending, and its failures
    Explain {
        job: String,
        /// One argument for each column of the job's key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
        /// Only this shard, or the shards of this database
        #[arg(long, value_name = "NAME")]
        shard: Option<String>,
    },
    /// List the parked rows with their errors
    Parked {
        /// [default: every job]
        job: Option<String>,
        /// List the rows that wait for a retry instead
        #[arg(long)]
        retrying: bool,
        /// List the skipped rows instead
        #[arg(long, conflicts_with = "retrying")]
        skipped: bool,
        /// List only the rows of this round
        #[arg(long, value_name = "N", requires = "job")]
        round: Option<u64>,
        /// Only this shard, or the shards of this database
        #[arg(long, value_name = "NAME", requires = "job")]
        shard: Option<String>,
        /// List only the rows whose key contains this text
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        search: Option<String>,
        /// Continue at the cursor that the previous page printed
        #[arg(long, value_name = "CURSOR")]
        after: Option<String>,
        /// Maximum number of rows to list
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
    /// List a job's rounds, newest first
    History {
        job: String,
        /// Maximum number of rounds to list
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
    /// List the operators' actions, newest first
    Audit {
        /// [default: every job]
        job: Option<String>,
        /// Maximum number of actions to list
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
    /// Retry failed or skipped rows now, and reset their attempt counts
    #[command(mut_arg("keys", |keys| keys.required_unless_present_any(["all"])))]
    Retry {
        #[command(flatten)]
        rows: RowArgs,
        /// Every parked row, and every row that waits after a failure
        #[arg(long, conflicts_with = "keys")]
        all: bool,
    },
    /// Skip rows, so that they are not run and no longer block their `ordered_by` groups
    Skip(RowArgs),
    /// Undo a skip: a row that had failed is parked, and any other is pending again
    Unskip(RowArgs),
    /// Stop every node from starting rows of a job
    Pause {
        job: String,
        /// Shown to other operators
        #[arg(long, default_value = "by an operator")]
        reason: String,
    },
    /// Resume a paused job
    Resume { job: String },
    /// Change a job's tuning options or schedule on every node; without a change, list them
    Tune(TuneArgs),
    /// Start a round of a scheduled job now
    Trigger {
        job: String,
        /// The round's scheduled time, such as 2027-01-08T02:00:00+08:00 [default: now]
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
    },
    /// Delete a job's history, so that its rows are handled again
    Forget {
        job: String,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        /// Only this shard, or the shards of this database
        #[arg(long, value_name = "NAME")]
        shard: Option<String>,
    },
    /// Print the PostgreSQL trigger that wakes a job when its table changes
    TriggerSql {
        job: String,
        /// Only this shard, or the shards of this database
        #[arg(long, value_name = "NAME")]
        shard: Option<String>,
    },
}

#[derive(clap::Args)]
pub(super) struct RowArgs {
    pub job: String,
    /// Up to 1,000 keys, with one argument for each column of a key
    #[arg(
        value_name = "KEY",
        allow_negative_numbers = true,
        required_unless_present = "round"
    )]
    pub keys: Vec<String>,
    /// The rows are stored under this closed round; without KEY, all of them
    #[arg(long, value_name = "N")]
    pub round: Option<u64>,
    /// Only this shard, or the shards of this database
    #[arg(long, value_name = "NAME")]
    pub shard: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct TuneArgs {
    pub job: String,
    /// Such as rate=500/s. An empty VALUE removes the tuned value, and `none` removes a limit
    #[arg(value_name = "OPTION=VALUE", value_parser = super::settings::parse_assignment)]
    pub values: Vec<(String, String)>,
    /// Remove all tuned values first
    #[arg(long)]
    pub reset: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum DatabaseKind {
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    Sqlite,
}
