//! The benchmark. `tests/bench` builds and runs it, and `docs/performance.md` describes it.

mod arrivals;
mod balance;
mod chart;
mod composite_keys;
mod delay_proxy;
mod delays;
mod due_times;
mod fairness;
mod ledger;
mod nodes;
mod report;
mod scenarios;
mod shards;
mod steady_state;
mod table;
mod throttle;
mod trial;
mod usage;
mod worker;
mod worker_group;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use tracing_subscriber::EnvFilter;

use report::{ResultLine, Series, format_number};
use scenarios::Comparison;
use table::Tables;
use trial::{Sample, Trial};
use worker::Method;

/// Measures nacos-partition against its peers.
#[derive(Parser)]
#[command(bin_name = "tests/bench")]
struct Options {
    /// The scenarios to run; all by default
    scenarios: Vec<String>,
    /// The number of runs of each trial
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Multiplies the row counts and durations
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Skips the baselines and the other libraries
    #[arg(long = "only-ours")]
    only_library: bool,
    /// Lists the scenarios
    #[arg(long)]
    list: bool,
    /// Prints the saved results, and runs nothing
    #[arg(long)]
    report: bool,
}

impl Options {
    /// The path of the results. Only full measurements are written to the documentation.
    fn get_results_path(&self) -> Result<PathBuf> {
        Ok(match self.scale == 1.0 && !self.only_library {
            true => "docs/performance.json".into(),
            false => std::env::current_exe()?.with_file_name("performance.json"),
        })
    }

    fn filter_comparisons(&self, group: &mut Vec<Comparison>) {
        let is_selected = |name| self.scenarios.iter().any(|selected| selected == name);
        group.retain(|comparison| self.scenarios.is_empty() || is_selected(comparison.scenario));
        for comparison in group.iter_mut().filter(|_| self.only_library) {
            let peer = |other: &mut Trial| !matches!(other.method, Method::Library(_));
            if comparison.against.take_if(peer).is_some() {
                comparison.target = None;
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,sqlx=error".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .init();
    if let Ok(assignment) = std::env::var(worker::ASSIGNMENT_VARIABLE) {
        return worker::run(serde_json::from_str(&assignment)?).await;
    }

    let options = Options::parse();
    ensure!(
        options.scale > 0.0 && options.scale <= 10.0,
        "--scale must be above 0 and at most 10"
    );
    let groups = scenarios::build_comparison_groups(options.scale);
    let mut names = Vec::from_iter(
        groups
            .iter()
            .flatten()
            .map(|comparison| comparison.scenario),
    );
    names.dedup();
    for name in &options.scenarios {
        ensure!(
            names.contains(&&**name),
            "unknown scenario `{name}`; use {}",
            names.join(", ")
        );
    }
    if options.list {
        println!("{}", names.join("\n"));
        return Ok(());
    }
    let file = options.get_results_path()?;
    let mut saved = report::load_results(&file)?;
    println!("{}", report::HEADER);
    if options.report {
        for (index, line) in saved.iter().enumerate() {
            println!("{}", line.format_row(&saved[..index]));
        }
        return Ok(());
    }

    let mut tables = Tables::default();
    let mut failed = Vec::new();
    for mut group in groups {
        options.filter_comparisons(&mut group);
        let outcomes = run_comparison_group(&group, options.runs, &mut tables).await;
        saved.retain(|line| group.iter().all(|it| it.scenario != line.scenario));
        for comparison in group {
            let Some(line) = build_result_line(comparison, &outcomes, options.scale) else {
                println!(
                    "| `{}` | {} | | | | | | **failed** |",
                    comparison.scenario, comparison.subject.name
                );
                failed.push(comparison.scenario);
                continue;
            };
            println!("{}", line.format_row(&[]));
            report::merge_result(&mut saved, line);
            saved.sort_by_key(|line| names.iter().position(|name| *name == line.scenario));
            std::fs::write(&file, serde_json::to_string_pretty(&saved)? + "\n")?;
            if let Some(svg) = chart::render_svg(&saved) {
                std::fs::write(file.with_extension("svg"), svg)?;
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "these scenarios failed: {}",
        failed.join(", ")
    );
    eprintln!("The results are in {}", file.display());
    Ok(())
}

/// Each trial's samples, or `None` if any of its runs failed.
type Outcomes = Vec<(Trial, Option<Vec<Sample>>)>;

async fn run_comparison_group(group: &[Comparison], runs: u32, tables: &mut Tables) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for trial in group
        .iter()
        .flat_map(|comparison| [Some(comparison.subject), comparison.against])
        .flatten()
    {
        if outcomes.iter().all(|(known, _)| *known != trial) {
            outcomes.push((trial, Some(Vec::new())));
        }
    }
    for run in 1..=runs {
        for (trial, outcome) in &mut outcomes {
            let Some(samples) = outcome else { continue };
            if run > 1 && trial.is_single_run() {
                continue;
            }
            let started_at = Instant::now();
            match trial.run(tables).await {
                Ok(sample) => {
                    let values = sample.iter().map(|(metric, value)| {
                        format!("{metric:?} {} {}", format_number(*value), metric.get_unit())
                    });
                    let values = Vec::from_iter(values).join(", ");
                    eprintln!(
                        "  run {run}, {} ({:.1?} in all): {values}",
                        trial.name,
                        started_at.elapsed()
                    );
                    samples.push(sample);
                }
                Err(error) => {
                    eprintln!("  run {run}, {}: {error:#}", trial.name);
                    *outcome = None;
                }
            }
        }
        // Alternate the order, so that no trial always runs first.
        outcomes.reverse();
    }
    outcomes
}

fn build_result_line(
    comparison: Comparison,
    outcomes: &Outcomes,
    scale: f64,
) -> Option<ResultLine> {
    let Comparison {
        scenario,
        metric,
        subject,
        against,
        target,
    } = comparison;
    let series = |trial: Trial| {
        let samples = outcomes
            .iter()
            .find(|(known, _)| *known == trial)?
            .1
            .as_ref()?;
        let values = samples
            .iter()
            .flatten()
            .filter(|(measured, _)| *measured == metric);
        Some(Series {
            name: trial.name.into(),
            table_rows: trial.table.rows,
            runs: values.map(|(_, value)| *value).collect(),
        })
    };
    Some(ResultLine {
        scenario: scenario.into(),
        unit: metric.get_unit().into(),
        scale,
        subject: series(subject)?,
        against: match against {
            Some(other) => Some(series(other)?),
            None => None,
        },
        target,
    })
}
