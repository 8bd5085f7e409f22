//! The results, as a Markdown table and as a JSON file that later runs add to.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub const HEADER: &str = "| Scenario | Ours | Median (range) | Against | Median (range) | Ratio | Target | Result |\n\
     |---|---|---|---|---|---|---|---|";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultLine {
    pub scenario: String,
    pub unit: String,
    pub scale: f64,
    #[serde(rename = "ours")]
    pub subject: Series,
    pub against: Option<Series>,
    pub target: Option<Target>,
}

/// One trial's value from each run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub table_rows: i64,
    pub runs: Vec<f64>,
}

pub fn compute_median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// Formats three significant digits or an integer, with thousands separators.
pub fn format_number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format_thousands(value.round() as u64),
    }
}

fn format_thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_thousands(number / 1000), number % 1000),
    }
}

impl Series {
    pub fn compute_median(&self) -> f64 {
        compute_median(&self.runs)
    }

    pub fn get_range(&self) -> [f64; 2] {
        [f64::min, f64::max].map(|select| self.runs.iter().copied().fold(self.runs[0], select))
    }

    /// Refers to the first of `earlier_lines` that has this series, so that each figure appears once.
    fn format_cells(&self, unit: &str, earlier_lines: &[ResultLine]) -> String {
        let has_series =
            |line: &&ResultLine| line.subject == *self || line.against.as_ref() == Some(self);
        if let Some(line) = earlier_lines.iter().find(has_series) {
            return format!("{} | see `{}`", self.name, line.scenario);
        }
        let median = format_number(self.compute_median());
        let [low, high] = self.get_range().map(format_number);
        match self.runs.len() {
            1 => format!("{} | {median} {unit}", self.name),
            _ => format!("{} | {median} {unit} ({low} to {high})", self.name),
        }
    }
}

impl ResultLine {
    fn get_key(&self) -> (&str, &str, &str, Option<&str>) {
        let against = self.against.as_ref().map(|series| series.name.as_str());
        (&self.scenario, &self.unit, &self.subject.name, against)
    }

    /// This line as a row of a table that starts with `earlier_lines`.
    pub fn format_row(&self, earlier_lines: &[Self]) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_row(f, earlier_lines))
    }

    fn write_row(&self, f: &mut fmt::Formatter<'_>, earlier_lines: &[Self]) -> fmt::Result {
        write!(f, "| `{}`", self.scenario)?;
        if self.scale != 1.0 {
            write!(f, " at scale {}", self.scale)?;
        }
        write!(
            f,
            " | {} | ",
            self.subject.format_cells(&self.unit, earlier_lines)
        )?;
        let (value, unit) = match &self.against {
            Some(other) => {
                let ratio = self.subject.compute_median() / other.compute_median();
                write!(
                    f,
                    "{} | {}× | ",
                    other.format_cells(&self.unit, earlier_lines),
                    format_number(ratio)
                )?;
                (ratio, "×".to_owned())
            }
            None => {
                write!(f, "| | | ")?;
                (self.subject.compute_median(), format!(" {}", self.unit))
            }
        };
        let (sign, bound, met) = match self.target {
            Some(Target::AtLeast(bound)) => ('≥', bound, value >= bound),
            Some(Target::AtMost(bound)) => ('≤', bound, value <= bound),
            None => return write!(f, "| |"),
        };
        write!(
            f,
            "{sign} {bound}{unit} | {} |",
            if met { "met" } else { "**missed**" }
        )
    }
}

pub fn load_results(file: &Path) -> Result<Vec<ResultLine>> {
    if !file.exists() {
        return Ok(Vec::new());
    }
    Ok(serde_json::from_slice(&std::fs::read(file)?)?)
}

/// Replaces the line of the same comparison, or appends `line`.
pub fn merge_result(lines: &mut Vec<ResultLine>, line: ResultLine) {
    match lines.iter_mut().find(|old| old.get_key() == line.get_key()) {
        Some(old) => *old = line,
        None => lines.push(line),
    }
}
