//! Running the command, and reading the structure of the metadata tables.

use std::process::{Output, Stdio};

use nacos_partition_tests::Connection;
pub use nacos_partition_tests::TABLES;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::*;

pub struct RunningCommand {
    child: Child,
    _directory: TempDir,
}

pub fn spawn_command(db: &Db, arguments: &[&str]) -> RunningCommand {
    spawn_configured_command(&format!("database.url = '{}'", db.get_url()), arguments)
}

/// Runs the command with `config` as its `Nacos.toml`.
pub fn spawn_configured_command(config: &str, arguments: &[&str]) -> RunningCommand {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("Nacos.toml"), config).unwrap();
    let child = Command::new(env!("CARGO_BIN_EXE_command"))
        .args(arguments)
        .current_dir(&directory)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    RunningCommand {
        child: child.unwrap(),
        _directory: directory,
    }
}

impl RunningCommand {
    /// Waits for a line of standard error that contains all of `words`.
    pub async fn wait_for_message(&mut self, words: &[&str]) {
        let mut lines = BufReader::new(self.child.stderr.as_mut().unwrap()).lines();
        let search = async {
            while let Some(line) = lines.next_line().await.unwrap() {
                if words.iter().all(|word| line.contains(word)) {
                    return;
                }
            }
            panic!("the command ended without printing {words:?}");
        };
        run_with_timeout("the command prints the message", search).await;
    }

    pub async fn wait_for_exit(self) -> Output {
        let output = run_with_timeout("the command ends", self.child.wait_with_output());
        output.await.unwrap()
    }

    /// Returns the standard output.
    pub async fn wait_for_success(self) -> String {
        let output = self.wait_for_exit().await;
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

/// The standard output of a command that must succeed.
pub async fn run_command(db: &Db, arguments: &[&str]) -> String {
    spawn_command(db, arguments).wait_for_success().await
}

/// The standard error of a command that must fail.
pub async fn get_command_error(db: &Db, arguments: &[&str]) -> String {
    let output = spawn_command(db, arguments).wait_for_exit().await;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Connects to the database that holds `table`, which on SQLite may be the lease file.
pub async fn connect_to_table(db: &Db, table: &str) -> Connection {
    match (db.get_dialect(), table) {
        (Dialect::Sqlite, "nodes" | "leases") => {
            Connection::open(&format!("{}-leases?mode=rwc", db.get_url())).await
        }
        _ => db.open_connection().await,
    }
}

/// Every column of the metadata tables with its type and default, and the version row.
pub async fn select_schema(db: &Db) -> Vec<String> {
    let server_query = |schema: &str| {
        format!(
            "SELECT CONCAT_WS(' ', table_name, column_name, data_type, is_nullable, column_default) \
             FROM information_schema.columns WHERE table_schema = {schema} \
             AND table_name LIKE 'nacos%' ORDER BY table_name, ordinal_position"
        )
    };
    let sqlite_query = "SELECT concat_ws(' ', t.name, c.name, c.type, c.\"notnull\", c.dflt_value) \
        FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.name LIKE 'nacos%' \
        ORDER BY t.name, c.cid";
    let queries = [
        server_query("current_schema()"),
        server_query("DATABASE()"),
        sqlite_query.into(),
    ];
    let query = choose_for_dialect(db, queries);
    let mut schema = db.query_strings(&query).await;
    if db.get_dialect() == Dialect::Sqlite {
        schema.extend(
            connect_to_table(db, "nodes")
                .await
                .query_strings(&query)
                .await,
        );
    }
    for column in ["version", "step", "history_lost"] {
        let prefix = format!("nacos_partition_version {column} ");
        if schema.iter().any(|line| line.starts_with(&prefix)) {
            let query = format!("SELECT {column} FROM nacos_partition_version");
            schema.extend(db.query_strings(&query).await);
        }
    }
    schema
}
