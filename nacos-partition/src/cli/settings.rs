//! `tune`, and a job's settings as text.

use serde_json::json;

use super::CliResult;
use super::args::{Args, TuneArgs};
use super::text::{escape_control_chars, format_table};
use crate::Control;
use crate::control::{JobStatus, Setting, SettingSource, Tuning};

impl Args {
    pub(super) async fn run_tune(&self, control: &Control, args: &TuneArgs) -> CliResult {
        if args.values.is_empty() && !args.reset {
            let job = control.get_job_status(&args.job).await?.jobs.remove(0);
            let output =
                json!({"settings": job.settings, "setting_problems": job.setting_problems});
            return self.print_output(&output, &format_settings(&job));
        }
        let mut tuning = args.reset.then(Tuning::reset).unwrap_or_default();
        for (name, value) in &args.values {
            tuning = tuning.with_value(name, value);
        }
        let result = control.tune(&args.job, tuning).await?;
        self.print_output(&result, &escape_control_chars(&result.message))
    }
}

pub(super) fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .ok_or("write it without spaces, as in rate=500/s")?;
    Ok((name.into(), value.into()))
}

fn format_settings(job: &JobStatus) -> String {
    if job.settings.is_empty() {
        return "No value is tuned, and no node is running to report the others.".into();
    }
    let format_line = |setting: &Setting| {
        [
            setting.name.clone(),
            setting.value.clone().unwrap_or("-".into()),
            format_source(setting),
        ]
    };
    let table = format_table(
        "",
        ["OPTION", "VALUE", "SOURCE"],
        job.settings.iter().map(format_line),
    );
    let problems = job.setting_problems.iter();
    table
        + &String::from_iter(
            problems.map(|it| format!("not applied: {}\n", escape_control_chars(it))),
        )
}

fn format_source(setting: &Setting) -> String {
    match &setting.nodes[..] {
        [] => setting.source.to_string(),
        nodes => format!("{}, on {}", setting.source, nodes.join(" ")),
    }
}

/// The lines of `status` for the values that are not defaults, and for the changes that are not applied.
pub(super) fn list_setting_notes(job: &JobStatus) -> impl Iterator<Item = String> {
    let settings = job
        .settings
        .iter()
        .filter(|it| it.source != SettingSource::Default);
    let values = Vec::from_iter(settings.map(|setting| {
        let value = setting.value.as_deref().unwrap_or_default();
        format!("{}={value} ({})", setting.name, format_source(setting))
    }));
    let summary = (!values.is_empty()).then(|| format!("settings: {}", values.join(", ")));
    let problems = job
        .setting_problems
        .iter()
        .map(|it| format!("not applied: {it}"));
    summary.into_iter().chain(problems)
}
