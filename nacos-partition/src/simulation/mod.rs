//! Runs the real `Session` and `JobEngine` in an in-memory cluster, under faults drawn from a seed,
//! and checks the promises of `docs/guarantees.md` at every step.
//!
//! `runtime` replaces the library's drivers and executors, and `database` replaces its SQL. Neither
//! makes a decision of the protocol. `invariants` checks the result.
//!
//! `SIMULATION_SEEDS=17` replays one seed with a trace. `SIMULATION_SEEDS=0..50000` runs more.

/// Prints a line of the trace, if one seed is being replayed.
macro_rules! trace {
    ($world:expr, $($message:tt)+) => {
        if $world.is_traced {
            println!("{:>6} ms  {}", $world.get_time(), format_args!($($message)+));
        }
    };
}

mod application;
mod clock;
mod coverage;
mod database;
mod failover;
mod faults;
mod invariants;
mod nacos;
mod network;
mod node;
mod runtime;
mod scenario;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;

use crate::engine::{Event, RetryWait};

use clock::Millis;
use coverage::{Case, CaseCounts};
use scenario::{DEADLINE, FAULTS_END};
use world::World;

const DEFAULT_SEEDS: Range<u64> = 0..750;

/// An idle node is observed for this long, and may send this many operations for its job.
const IDLE_PERIOD: Millis = 1_000;
const MAX_IDLE_OPERATION_COUNT: u64 = 60;

fn run_simulation(seed: u64, is_traced: bool) -> CaseCounts {
    let world = Rc::new(World::new(seed, is_traced));
    trace!(world, "{:?}", world.scenario);
    let clock = &world.clock;
    clock.spawn_task(faults::inject_faults(world.clone()));
    clock.spawn_task(application::write_rows(world.clone()));
    clock.run_until_finished(check_liveness(world.clone()));
    world.coverage.get_counts()
}

/// Once the faults have stopped, all work finishes, and then the nodes are idle.
async fn check_liveness(world: Rc<World>) {
    world.clock.sleep_for(FAULTS_END + 1).await;
    let is_scheduled = world.scenario.kind.is_scheduled();
    let round = world.get_database().job.round.clone();
    let last_round_with_faults = round.number.max(round.get_closed_number());
    let waiter = world.choose_item(&node::get_running_nodes(&world));
    // The waiter must outlive the crashes.
    if world.scenario.requests_drain && !world.get_database().has_crashing_row() {
        waiter.is_draining.set(true);
        waiter.handle_event(Event::DrainRequested(RetryWait::Wait));
    }
    let is_finished = || {
        let database = world.get_database();
        let round = &database.job.round;

        !waiter.is_draining.get()
            && match is_scheduled {
                true => {
                    round.get_closed_number() > last_round_with_faults
                        && database.find_requested_round().is_none()
                }
                false => !database.has_work(),
            }
    };
    while !is_finished() {
        assert!(
            world.get_time() < DEADLINE,
            "work is unfinished long after the faults stopped: {}",
            world.get_database().describe_work()
        );
        if !is_scheduled {
            application::retry_parked_rows(&world);
        }
        world.clock.sleep_for(200).await;
    }
    if !is_scheduled {
        let initial_count = waiter.operation_count.get();
        world.clock.sleep_for(IDLE_PERIOD).await;
        let count = waiter.operation_count.get() - initial_count;
        assert!(
            count <= MAX_IDLE_OPERATION_COUNT,
            "busy loop: idle node {} sent {count} operations in {IDLE_PERIOD} ms",
            waiter.index
        );
    }
}

fn read_seed_range() -> Option<Range<u64>> {
    let text = std::env::var("SIMULATION_SEEDS").ok()?;
    let parse_seed = |text: &str| -> u64 {
        text.parse()
            .expect("SIMULATION_SEEDS must be a seed such as 17, or a range such as 0..50000")
    };
    Some(match text.split_once("..") {
        Some((first, end)) => parse_seed(first)..parse_seed(end),
        None => parse_seed(&text)..parse_seed(&text) + 1,
    })
}

#[test]
fn invariants_hold_under_random_faults() {
    let seeds = read_seed_range().unwrap_or(DEFAULT_SEEDS);
    assert!(!seeds.is_empty(), "SIMULATION_SEEDS is an empty range");
    let is_traced = seeds.end - seeds.start == 1;
    let mut totals = CaseCounts::new();
    let run_seed = |seed| match catch_unwind(|| run_simulation(seed, is_traced)) {
        Ok(counts) => counts,
        Err(_) => panic!("seed {seed} failed; replay it with SIMULATION_SEEDS={seed}"),
    };
    let thread_count = std::thread::available_parallelism().unwrap().get();
    let results: Vec<CaseCounts> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..thread_count).map(|index| {
            let seeds = seeds.clone().skip(index).step_by(thread_count);
            scope.spawn(move || Vec::from_iter(seeds.map(run_seed)))
        }));
        threads
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    for counts in results {
        for (case, count) in counts {
            *totals.entry(case).or_default() += count;
        }
    }
    println!("seeds {seeds:?}: {totals:#?}");
    if seeds == DEFAULT_SEEDS {
        for case in Case::ALL {
            assert!(totals.contains_key(case), "no seed covered {case:?}");
        }
    }
}

#[test]
fn same_seed_produces_the_same_run() {
    let run_seeds = || [0, 1, 2, 3].map(|seed| run_simulation(seed, false));
    let counts = run_seeds();
    assert_eq!(counts, run_seeds());
    assert_ne!(counts[0], counts[1]);
}
