//! Each process's record of its handler calls. A line is one `write`, so it survives `SIGKILL`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use nacos_partition::JobContext;

use super::Job;

/// Microseconds of the wall clock, which all processes of a machine share.
pub type Micros = i64;

/// The current wall-clock time.
pub fn get_current_micros() -> Micros {
    let elapsed = UNIX_EPOCH.elapsed().expect("the clock is past 1970");
    elapsed.as_micros() as Micros
}

/// One call of a handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HandlerCall {
    /// The handler's job.
    pub job: Job,
    /// The row's key, or 0 for `after_round`.
    pub key: i64,
    /// The row's `ordered_by` value.
    pub group: i64,
    /// The round's number, or 0.
    pub round: i64,
    /// The fencing token.
    pub token: i64,
    /// The attempt number.
    pub attempt: i64,
    /// The number of the process.
    pub node: usize,
    /// When it began.
    pub start: Micros,
    /// When it returned or was cancelled, or its process was killed.
    pub end: Micros,
    /// Whether it returned.
    pub finished: bool,
}

/// The writer of a journal file.
#[derive(Debug)]
pub struct Journal {
    file: File,
    next_call_id: AtomicU64,
}

impl Journal {
    /// Opens a file for appending.
    pub fn open(path: &Path) -> Self {
        let file = File::options().append(true).create(true).open(path);
        Self {
            file: file.expect("the journal opens"),
            next_call_id: AtomicU64::new(0),
        }
    }

    /// Records the start of a call. The function that it returns records the call's return;
    /// dropping it uncalled records a cancellation.
    pub fn begin(&self, job: Job, key: i64, group: i64, context: &JobContext) -> impl FnOnce() {
        let call_id = self.next_call_id.fetch_add(1, Relaxed);
        let round = context.round().map_or(0, |round| round.number);
        let (job, token, attempt) = (job as i64, context.fencing_token(), context.attempt());
        self.append_line(
            call_id,
            &format!("{job} {key} {group} {round} {token} {attempt}"),
        );
        let guard = CallGuard {
            journal: self,
            call_id,
            finished: false,
        };
        move || guard.finish()
    }

    fn append_line(&self, call_id: u64, fields: &str) {
        let line = format!("{call_id} {} {fields}\n", get_current_micros());
        let written = (&self.file).write_all(line.as_bytes());
        written.expect("the journal is written");
    }
}

struct CallGuard<'a> {
    journal: &'a Journal,
    call_id: u64,
    finished: bool,
}

impl CallGuard<'_> {
    fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.journal
            .append_line(self.call_id, if self.finished { "1" } else { "0" });
    }
}

/// The keys of the calls of `job` that began at `since` or later. Only the journal's tail is parsed.
pub(super) fn parse_recent_keys(text: &str, job: Job, since: Micros) -> Vec<i64> {
    // Threads read the clock before they write, so lines are only roughly in order of time.
    const MAX_WRITE_DELAY: Micros = 1_000_000;
    let complete_lines = &text[..text.rfind('\n').unwrap_or(0)];
    let mut keys = Vec::new();
    for line in complete_lines.lines().rev() {
        let fields: Vec<i64> = line.split(' ').flat_map(str::parse).collect();
        match fields[..] {
            [_, time, ..] if time < since - MAX_WRITE_DELAY => break,
            [_, start, number, key, ..] if start >= since && number == job as i64 => keys.push(key),
            _ => {}
        }
    }
    keys
}

/// Parses a journal. A call without an end record gets `end` as its end time.
pub(super) fn parse_calls(text: &str, node: usize, end: Micros) -> Vec<HandlerCall> {
    let mut calls = BTreeMap::new();
    // A line that is being written has no line break yet.
    for line in text.split_inclusive('\n').filter(|l| l.ends_with('\n')) {
        let fields = line
            .split_whitespace()
            .map(|field| field.parse().expect("a number"));
        match fields.collect::<Vec<i64>>()[..] {
            [call_id, start, job, key, group, round, token, attempt] => {
                let (job, finished) = (Job::from_number(job), false);
                calls.insert(
                    call_id,
                    HandlerCall {
                        job,
                        key,
                        group,
                        round,
                        token,
                        attempt,
                        node,
                        start,
                        end,
                        finished,
                    },
                );
            }
            [call_id, end, finished] => {
                let call = calls
                    .get_mut(&call_id)
                    .expect("a call ends after it starts");
                (call.end, call.finished) = (end, finished == 1);
            }
            _ => panic!("invalid journal line: {line}"),
        }
    }
    calls.into_values().collect()
}
