//! The `nacos-partition` command. `docs/operations.md` is its manual.

mod args;
mod audit;
mod cluster;
mod doctor;
mod explain;
mod history;
mod overview;
mod parked;
mod schema;
mod settings;
mod text;

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use serde::Serialize;
use serde_json::json;

use crate::control::{ActionChannel, ActionSource};
use crate::{Config, Control, Error, config};
use args::{Args, Command};
use text::escape_control_chars;

type CliResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Runs the command on this process's arguments.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let Err(error) = Args::parse().run_command().await else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has closed the pipe.
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if kind == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    print_error(&error);
    ExitCode::FAILURE
}

fn print_error(error: &impl ToString) {
    eprintln!("error: {}", escape_control_chars(&error.to_string()));
}

fn print_warning(warning: &str) {
    eprintln!("warning: {}", escape_control_chars(warning));
}

impl Args {
    async fn run_command(&self) -> CliResult {
        match &self.command {
            Command::Init => self.write_config_template(),
            Command::Schema {
                database,
                upgrade,
                subscriber,
            } => self.print_schema(*database, *upgrade, *subscriber),
            Command::Migrate => self.migrate_tables().await,
            Command::Doctor => self.run_doctor().await,
            Command::Cluster(command) => {
                let control = Control::connect(&self.load_config()?).await?;
                let control =
                    control.with_source(ActionSource::from_process(ActionChannel::Command));
                let result = self.run_cluster_command(&control, command).await;
                control.close().await;
                result
            }
        }
    }

    fn write_config_template(&self) -> CliResult {
        let path = self.config.clone().or_else(config::get_path_from_env);
        let path = path.unwrap_or_else(|| config::DEFAULT_FILE.into());
        let result = File::create_new(&path)
            .and_then(|mut file| file.write_all(include_bytes!("Nacos.toml")));
        result.map_err(|error| {
            format!(
                "cannot create {}: {error}; --config names another file",
                path.display()
            )
        })?;
        self.print_message(&format!(
            "wrote {}; set `database.url` in it, then run `nacos-partition doctor`",
            path.display()
        ))
    }

    fn load_config(&self) -> Result<Config, Error> {
        Ok(self
            .config
            .as_ref()
            .map_or_else(Config::load, Config::from_file)?)
    }

    fn print_message(&self, message: &str) -> CliResult {
        self.print_output(
            &json!({ "message": message }),
            &escape_control_chars(message),
        )
    }

    fn print_output(&self, value: &impl Serialize, text: &str) -> CliResult {
        let output = if self.json {
            &serde_json::to_string(value)?
        } else {
            text.trim_end()
        };
        Ok(writeln!(io::stdout(), "{output}")?)
    }
}
