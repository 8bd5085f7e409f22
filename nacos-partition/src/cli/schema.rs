//! `migrate` and `schema`: the commands that run or print DDL.

use secrecy::ExposeSecret;
use serde_json::json;

use super::args::{Args, DatabaseKind};
use super::text::escape_control_chars;
use super::{CliResult, print_error};
use crate::config::DatabaseConfig;
use crate::db::{Connector, Driver};
use crate::sql::statements::metadata::migrations::{
    VERSION, schema_script::build_schema_script, steps::STEP_COUNT,
};
use crate::sql::{Sql, SqlDialect};
use crate::{Config, Control};

impl Args {
    /// Continues after a database fails, so that the others are migrated.
    pub(super) async fn migrate_tables(&self) -> CliResult {
        let config = self.load_config()?;
        if config.databases.is_empty() {
            return self.print_message(&migrate_database(&config, None).await?);
        }
        let (mut lines, mut failed_headings) = (Vec::new(), Vec::new());
        for database in [&config.database]
            .into_iter()
            .chain(config.databases.values())
        {
            let heading = database.format_heading();
            match migrate_database(&config, database.name.as_deref()).await {
                Ok(message) => lines.push(format!("{heading}: {message}")),
                Err(error) => {
                    print_error(&format!("{heading}: {error}"));
                    failed_headings.push(heading);
                }
            }
        }
        let message = lines.join("\n");
        self.print_output(&json!({ "message": message }), &message)?;
        match failed_headings.join(", ") {
            headings if headings.is_empty() => Ok(()),
            headings => Err(format!("{headings} could not be migrated; repeat the command").into()),
        }
    }

    pub(super) fn print_schema(
        &self,
        database: Option<DatabaseKind>,
        completed_step: Option<i64>,
        is_subscriber: bool,
    ) -> CliResult {
        let driver = match database {
            Some(DatabaseKind::Postgres) => Driver::Postgres,
            Some(DatabaseKind::Mysql) => Driver::MySql,
            Some(DatabaseKind::Sqlite) => Driver::Sqlite,
            None => {
                let config = self.load_config()?;
                for named in config.databases.values() {
                    let (heading, kind) = (named.format_heading(), get_driver(named)?.get_name());
                    eprintln!("note: {heading} also needs the tables, in the dialect of {kind}");
                }
                get_driver(&config.database)?
            }
        };
        let dialect = match driver {
            Driver::Postgres => SqlDialect::Postgres,
            Driver::MySql => SqlDialect::MySql,
            Driver::Sqlite => SqlDialect::Sqlite,
        };
        if is_subscriber && driver != Driver::Postgres {
            return Err("--subscriber applies only to PostgreSQL".into());
        }
        let script = build_schema_script(dialect, completed_step, is_subscriber);
        let statements = Vec::from_iter(script.iter().map(Sql::as_str));
        self.print_output(
            &json!({ "statements": statements }),
            &format!("{};", statements.join(";\n\n")),
        )
    }
}

fn get_driver(config: &DatabaseConfig) -> CliResult<Driver> {
    Ok(Connector::new(config.url.expose_secret())?.get_driver())
}

async fn migrate_database(config: &Config, name: Option<&str>) -> CliResult<String> {
    let report_wait = |reason: &str| eprintln!("{}", escape_control_chars(reason));
    let result = Control::run_migrations(config, name, report_wait).await;
    let format = format!("format {VERSION} (step {STEP_COUNT})");
    Ok(match result? {
        true => format!(
            "the nacos_partition tables now have {format}; the nodes' account needs SELECT, \
             INSERT, UPDATE and DELETE on each of them, including new ones"
        ),
        false => format!("the nacos_partition tables already have {format}"),
    })
}
