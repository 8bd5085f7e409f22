//! The state of one run.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::clock::{Clock, Millis};
use super::coverage::{Case, Coverage};
use super::database::Database;
use super::invariants::InvariantChecker;
use super::nacos::Nacos;
use super::node::Process;
use super::scenario::{FAULTS_END, Scenario};

pub struct World {
    pub scenario: Scenario,
    pub is_traced: bool,
    pub clock: Clock,
    pub nacos: RefCell<Nacos>,
    pub processes: RefCell<Vec<Rc<Process>>>,
    /// The bounds of the latest outage of the database.
    pub database_outage_start: Cell<Millis>,
    pub database_outage_end: Cell<Millis>,
    /// Whether the outage delays statements, as opposed to refusing them.
    pub is_database_stalled: Cell<bool>,
    pub failover_count: Cell<u32>,
    /// Every handler call fails until this time.
    pub handler_outage_end: Cell<Millis>,
    pub coverage: Arc<Coverage>,
    checker: RefCell<InvariantChecker>,
    database: RefCell<Database>,
    random: RefCell<Rng>,
    start_instant: Instant,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::generate_random(&mut random);
        Self {
            is_traced,
            clock: Clock::default(),
            nacos: RefCell::default(),
            processes: RefCell::default(),
            database_outage_start: Cell::new(0),
            database_outage_end: Cell::new(0),
            is_database_stalled: Cell::new(false),
            failover_count: Cell::new(0),
            handler_outage_end: Cell::new(0),
            coverage: Arc::default(),
            checker: RefCell::new(InvariantChecker::new(scenario.row_count)),
            database: RefCell::new(Database::new(&scenario)),
            random: RefCell::new(random),
            start_instant: Instant::now(),
            scenario,
        }
    }

    pub fn begin_outage(&self, end: Millis, is_stall: bool) {
        self.database_outage_start.set(self.get_time());
        self.database_outage_end.set(end);
        self.is_database_stalled.set(is_stall);
        if !is_stall {
            self.get_database().abort_transactions(|_| true);
        }
    }

    pub fn get_database(&self) -> RefMut<'_, Database> {
        self.database.borrow_mut()
    }

    pub fn get_checker(&self) -> RefMut<'_, InvariantChecker> {
        self.checker.borrow_mut()
    }

    pub fn record_case(&self, case: Case) {
        self.coverage.record_case(case);
    }

    pub fn get_time(&self) -> Millis {
        self.clock.get_time()
    }

    pub fn get_instant(&self) -> Instant {
        self.start_instant + Duration::from_millis(self.get_time())
    }

    /// Rounds up, as tokio's timers do.
    pub fn convert_instant(&self, instant: Instant) -> Millis {
        (instant - self.start_instant)
            .as_nanos()
            .div_ceil(1_000_000) as Millis
    }

    pub fn draw_number(&self, range: Range<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn draw_index(&self, length: usize) -> usize {
        self.draw_number(0..length as u64) as usize
    }

    pub fn choose_item<T: Clone>(&self, items: &[T]) -> T {
        items[self.draw_index(items.len())].clone()
    }

    /// True with a probability of `percent`, and never after [`FAULTS_END`].
    pub fn draw_fault(&self, percent: u32) -> bool {
        self.get_time() < FAULTS_END && self.draw_number(0..100) < percent.into()
    }
}
