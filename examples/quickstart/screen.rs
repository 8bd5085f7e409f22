//! Progress bars in a terminal, and log lines for any other output.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

const LOG_PERIOD: Duration = Duration::from_secs(2);

const ALIVE_TEMPLATE: &str = "{prefix:7.bold} {msg:12} {bar:40.green/dim} {pos:>4}";
const KILLED_TEMPLATE: &str = "{prefix:7.red} {msg:12.red} {bar:40.red/dim} {pos:>4}";

/// The state of one progress bar.
pub struct Row {
    pub name: String,
    pub state: String,
    pub done: u64,
    pub remaining: u64,
    pub alive: bool,
}

pub struct Screen {
    bars: MultiProgress,
    drawn_bars: Vec<ProgressBar>,
    rows: Vec<Row>,
    started_at: Instant,
    next_log_time: Instant,
}

pub fn is_terminal() -> bool {
    std::io::stdout().is_terminal()
}

impl Screen {
    pub fn new() -> Self {
        Self {
            bars: MultiProgress::with_draw_target(ProgressDrawTarget::stdout()),
            drawn_bars: Vec::new(),
            rows: Vec::new(),
            started_at: Instant::now(),
            next_log_time: Instant::now() + LOG_PERIOD,
        }
    }

    /// Prints a line above the bars.
    pub fn print(&self, line: &str) {
        let seconds = self.started_at.elapsed().as_secs_f64();
        self.bars.suspend(|| println!("{seconds:4.1}s  {line}"));
    }

    pub fn announce(&mut self, message: &str) {
        self.print(message);
        self.next_log_time = Instant::now();
    }

    pub fn draw(&mut self, rows: Vec<Row>) -> Result<()> {
        self.drawn_bars
            .resize_with(rows.len(), || self.bars.add(ProgressBar::new(0)));
        for (bar, row) in self.drawn_bars.iter().zip(&rows) {
            let style = ProgressStyle::with_template(if row.alive {
                ALIVE_TEMPLATE
            } else {
                KILLED_TEMPLATE
            })?;
            bar.set_style(style.progress_chars("━╸─"));
            bar.set_prefix(row.name.clone());
            bar.set_message(row.state.clone());
            // A killed node's bar keeps its last length.
            if row.alive {
                bar.set_length((row.done + row.remaining).max(1));
            }
            bar.set_position(row.done);
        }
        self.rows = rows;
        if Instant::now() >= self.next_log_time {
            self.log_rows();
        }
        Ok(())
    }

    /// Prints the rows as one line if the bars are hidden.
    pub fn log_rows(&mut self) {
        if self.bars.is_hidden() {
            let row = |row: &Row| format!("{} ({}): {}", row.name, row.state, row.done);
            let rows: Vec<_> = self.rows.iter().map(row).collect();
            self.print(&format!("  {}", rows.join(" | ")));
        }
        self.next_log_time = Instant::now() + LOG_PERIOD;
    }

    /// Stops redrawing the bars, so that text can be printed below them.
    pub fn freeze(&self) {
        let unfinished = self.drawn_bars.iter().filter(|bar| !bar.is_finished());
        unfinished.for_each(ProgressBar::abandon);
    }
}
