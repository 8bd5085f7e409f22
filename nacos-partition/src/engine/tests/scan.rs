//! The scan scheduler and its cursor.

use std::collections::BTreeSet;

use super::fixture::*;

const SCHEDULER: Requester = Requester::Scheduler;

/// A table with every key from 1 to `highest_id`, and an engine that scans it.
struct ScannedTable {
    fixture: Fixture,
    highest_id: i64,
    pending_ids: BTreeSet<i64>,
    /// Without it, a seek costs as much as a window.
    has_index: bool,
    /// A window that takes longer fails.
    statement_timeout: Duration,
    database_time: Duration,
    row_read_count: usize,
}

impl ScannedTable {
    const TIME_PER_ROW: Duration = Duration::from_micros(1);

    /// A million rows without work, after the scan has run for 30 seconds.
    fn new(has_index: bool, max_delay: Duration) -> Self {
        let mut table = Self {
            fixture: Fixture::new(|config| config.settings.max_delay = max_delay),
            highest_id: 1_000_000,
            pending_ids: BTreeSet::new(),
            has_index,
            statement_timeout: Duration::MAX,
            database_time: Duration::ZERO,
            row_read_count: 0,
        };
        table.run_for(Duration::from_secs(30));
        table
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.fixture.now + duration;
        while self.fixture.now < end {
            self.run_step();
        }
    }

    /// Makes row `id` match, and returns the time until its handler has run.
    fn measure_latency(&mut self, id: i64) -> Duration {
        let start = self.fixture.now;
        self.highest_id = self.highest_id.max(id);
        self.pending_ids.insert(id);
        while !self.pending_ids.is_empty() && self.fixture.now < start + Duration::from_hours(1) {
            self.run_step();
        }
        self.fixture.now - start
    }

    fn run_step(&mut self) {
        let (time, response) = match self.fixture.take_operation(SCHEDULER) {
            None => return self.fixture.now = self.fixture.engine.get_next_deadline().unwrap(),
            Some(Operation::ReadRows(request)) => self.read_rows(request.query),
            Some(_) => (
                Duration::ZERO,
                Response::HighestKey(Some(self.highest_id.into())),
            ),
        };
        self.database_time += time;
        self.fixture.now += time + Duration::from_micros(200);
        self.fixture.respond(SCHEDULER, response);
        while let Some(ids) = self.fixture.run_call(Outcome::Done) {
            self.pending_ids.remove(&ids[0]);
            self.fixture.accept_commit();
        }
    }

    fn read_rows(&mut self, query: RowQuery) -> (Duration, Response<i64>) {
        self.row_read_count += 1;
        let (after, end) = match query {
            RowQuery::Seek { after, .. } => (after, None),
            RowQuery::Window { after, end } => (after, Some(end)),
            other => panic!("expected a seek or a window, got {other:?}"),
        };
        let start = after.as_ref().map_or(0, get_id);
        let last = match &end {
            None => i64::MAX,
            Some(WindowEnd::Key(key)) => get_id(key),
            Some(WindowEnd::RowCount(count)) => start + *count as i64,
        };
        let time = Self::TIME_PER_ROW * (last.min(self.highest_id) - start).max(0) as u32;
        let has_end = matches!(end, Some(WindowEnd::Key(_))) || last <= self.highest_id;
        let page = Response::Page(Page {
            rows: self
                .pending_ids
                .range(start + 1..=last)
                .map(|&id| build_row(id))
                .collect(),
            is_truncated: false,
            window_end: has_end.then_some(last.into()),
            is_mostly_recorded: false,
        });
        match end {
            None if self.has_index => (Duration::ZERO, page),
            None if time > SEEK_TIMEOUT => (SEEK_TIMEOUT, Response::SeekTimedOut),
            Some(_) if time > self.statement_timeout => (self.statement_timeout, Response::Failed),
            _ => (time, page),
        }
    }
}

#[test]
fn indexed_table_is_read_once_per_poll() {
    let mut table = ScannedTable::new(true, Duration::from_mins(5));
    assert!(
        (195..=205).contains(&table.row_read_count),
        "{}",
        table.row_read_count
    );
    assert!(table.measure_latency(1) < millis(160));
}

#[test]
fn new_row_is_found_by_the_next_tail_poll_without_an_index() {
    let mut table = ScannedTable::new(false, Duration::from_mins(5));
    for id in 1_000_001..=1_000_020 {
        let latency = table.measure_latency(id);
        assert!(latency < millis(400), "{latency:?}");
    }
}

#[test]
fn windows_shrink_to_fit_the_statement_timeout() {
    let mut table = ScannedTable::new(false, Duration::from_secs(1));
    table.statement_timeout = millis(20);
    let latency = table.measure_latency(500_000);
    assert!(latency < Duration::from_mins(5), "{latency:?}");
}

#[test]
fn idle_table_without_an_index_uses_under_one_percent_of_the_time() {
    let mut table = ScannedTable::new(false, Duration::from_mins(5));
    table.database_time = Duration::ZERO;
    table.run_for(Duration::from_mins(20));
    assert!(
        table.database_time < Duration::from_secs(12),
        "{:?}",
        table.database_time
    );
}

#[test]
fn old_rows_are_found_within_max_delay_without_an_index() {
    let max_delay = Duration::from_secs(20);
    let mut table = ScannedTable::new(false, max_delay);
    for id in [1, 1, 500_000, 500_000, 999_000, 999_000] {
        let latency = table.measure_latency(id);
        assert!(latency <= max_delay, "row {id}: {latency:?}");
    }
}

#[test]
fn scan_returns_to_the_index_after_a_slow_period() {
    let mut table = ScannedTable::new(true, Duration::from_mins(5));
    table.has_index = false;
    table.run_for(Duration::from_secs(10));
    table.has_index = true;
    for (id, max_latency) in [(1, 2000), (2, 160), (3, 160)] {
        let latency = table.measure_latency(id);
        assert!(latency < millis(max_latency), "row {id}: {latency:?}");
    }
}

#[test]
fn seek_timeout_continues_the_pass_with_a_window() {
    let mut fixture = Fixture::new(|_| {});
    fixture.answer_scan(Response::SeekTimedOut);
    let query = fixture.expect_scan().query;
    assert!(
        matches!(
            query,
            RowQuery::Window {
                after: None,
                end: WindowEnd::RowCount(_)
            }
        ),
        "{query:?}"
    );
}

#[test]
fn failed_window_is_repeated_from_the_same_position_with_a_quarter_of_the_keys() {
    let mut fixture = Fixture::new(|_| {});
    fixture.answer_scan(build_page([build_row(5)], true));
    let build_window = |end: i64| RowQuery::Window {
        after: Some(5.into()),
        end: WindowEnd::Key(end.into()),
    };
    assert_eq!(
        fixture.answer_scan(Response::Failed).query,
        build_window(37)
    );
    assert_eq!(fixture.expect_scan().query, build_window(13));
}

#[test]
fn dense_backlog_is_read_in_windows_as_the_queue_empties() {
    let mut fixture = Fixture::new(|_| {});
    fixture.answer_scan(build_page((1..=32).map(build_row), true));
    assert!(fixture.take_operation(SCHEDULER).is_none());
    fixture.engine.take_wakeups();
    let _calls = Vec::from_iter(std::iter::from_fn(|| fixture.start_call()));
    assert!(fixture.engine.take_wakeups().driver);
    let expected = RowQuery::Window {
        after: Some(32.into()),
        end: WindowEnd::Key(64.into()),
    };
    assert_eq!(fixture.expect_scan().query, expected);
}

#[test]
fn notification_starts_the_next_poll_immediately() {
    let mut fixture = Fixture::with_rows([], |_| {});
    assert!(fixture.take_operation(SCHEDULER).is_none());
    fixture.send_event(Event::RowsWritten);
    assert!(matches!(
        fixture.expect_scan().query,
        RowQuery::Seek { after: None, .. }
    ));
}

#[test]
fn frequent_notifications_repeat_a_slow_full_pass_only_after_a_multiple_of_its_time() {
    let mut fixture = Fixture::new(|_| {});
    let (start, mut full_pass_count, mut key_read_count) = (fixture.now, 0, 0);
    while fixture.now < start + Duration::from_secs(3) {
        fixture.now += millis(10);
        fixture.read_cluster();
        fixture.send_event(Event::RowsWritten);
        while let Some(operation) = fixture.take_operation(SCHEDULER) {
            let response = match operation {
                Operation::ReadRows(request) => {
                    // Dead index entries at the table's start slow only this seek.
                    if matches!(request.query, RowQuery::Seek { after: None, .. }) {
                        (fixture.now, full_pass_count) =
                            (fixture.now + millis(3), full_pass_count + 1);
                    }
                    build_id_page([])
                }
                _ => {
                    key_read_count += 1;
                    Response::HighestKey(Some(Key::from(7)))
                }
            };
            fixture.respond(SCHEDULER, response);
        }
    }
    assert!((25..=34).contains(&full_pass_count), "{full_pass_count}");
    assert!(key_read_count > 200, "{key_read_count}");
}

#[test]
fn long_pass_over_rising_text_keys_is_bounded_and_then_wraps() {
    let mut fixture = Fixture::new(|config| config.key_kind = KeyKind::Text);
    let build_key = |index: u32| Key::from(format!("m{index:03}"));
    let bound = (0..100).find_map(|index| {
        fixture.highest_key = Some(build_key(2 * index));
        let max_key = fixture.expect_scan().selection.max_key;
        fixture.now += millis(500);
        fixture.respond(
            SCHEDULER,
            build_page([build_row(build_key(index))], max_key.is_none()),
        );
        fixture.run_calls();
        fixture.accept_commit();
        max_key.map(|key| (index, key))
    });
    let (step_count, max_key) = bound.expect("a bounded read");
    assert!(
        step_count == 21 && max_key > build_key(step_count),
        "{step_count} steps up to {max_key}"
    );
    // The range of recent keys takes its step first.
    fixture.answer_scan(build_page([build_row(build_key(22))], true));
    let request = fixture.expect_scan();
    assert!(
        matches!(request.query, RowQuery::Seek { after: None, .. }),
        "{request:?}"
    );
    assert_eq!(request.selection.max_key, None);
}

#[test]
fn new_pass_waits_for_a_large_commit_for_a_limited_time() {
    for (row_count, expected_delay) in [(100, 150..200), (2000, 2000..2500)] {
        let mut fixture = Fixture::new(|_| {});
        fixture.highest_key = Some(row_count.into());
        fixture.answer_scan(build_id_page(1..=row_count));
        let started_at = fixture.now;
        fixture.run_calls();
        assert!(fixture.take_commit().is_some());
        while fixture.now - started_at < millis(5000) {
            fixture.now += millis(10);
            let response = match fixture.take_operation(SCHEDULER) {
                Some(Operation::ReadHighestKey) => Response::HighestKey(Some(row_count.into())),
                Some(Operation::ReadRows(request)) => match request.query {
                    RowQuery::Seek { after: None, .. } => break,
                    _ => build_id_page([]),
                },
                _ => continue,
            };
            fixture.respond(SCHEDULER, response);
        }
        let delay = (fixture.now - started_at).as_millis();
        assert!(expected_delay.contains(&delay), "{row_count}: {delay} ms");
    }
}
