//! `doctor`: prints the checks, and fails if one is an error.

use super::CliResult;
use super::args::Args;
use super::text::{escape_control_chars, get_variant_name};
use crate::Control;
use crate::control::{Check, CheckLevel, DoctorReport};

impl Args {
    pub(super) async fn run_doctor(&self) -> CliResult {
        let mut report = DoctorReport::default();
        match self.load_config() {
            Ok(config) => report = Control::run_checks(&config).await?,
            Err(error) => report.add_check("configuration", CheckLevel::Error, error),
        }
        self.print_output(
            &report,
            &String::from_iter(report.checks.iter().map(format_check)),
        )?;
        match report
            .checks
            .iter()
            .filter(|it| it.level == CheckLevel::Error)
            .count()
        {
            0 => Ok(()),
            error_count => Err(format!("{error_count} check(s) failed").into()),
        }
    }
}

fn format_check(check: &Check) -> String {
    let summary = escape_control_chars(&format!("{}: {}", check.subject, check.message));
    let mut text = format!("{:<8} {summary}\n", get_variant_name(check.level));
    for line in check.sql.iter().flat_map(|sql| sql.lines()) {
        text += &format!(
            "{:<10} {}\n",
            "",
            escape_control_chars(&line.replace('\t', " "))
        );
    }
    if let (Some(_), count @ 2..) = (&check.sql, check.shards.len()) {
        let note = format!(
            "-- and likewise in {} more; `doctor --json` has each statement",
            count - 1
        );
        text += &format!("{:<10} {note}\n", "");
    }
    text
}
