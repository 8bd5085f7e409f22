//! Tests of [`JobEngine`](super::JobEngine) through its own interface, on a simulated clock.

mod assignment;
mod balancer;
mod calls;
mod changes;
mod completer;
mod crashes;
mod drain;
mod due;
mod execution;
mod fairness;
mod fetcher;
pub(super) mod fixture;
mod maintenance;
mod ordering;
mod probe;
mod refresh;
mod rounds;
mod scan;
mod settings;
mod shards;
mod wait_time;
