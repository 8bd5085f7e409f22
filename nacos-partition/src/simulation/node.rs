//! A simulated process: its engine, the signals of its tasks, and the faults that affect it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::pending;
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;

use super::clock::{Millis, Signal};
use super::database::RowSnapshot;
use super::nacos::SERVER_COUNT;
use super::runtime::{Cancellation, ExecutorSlot};
use super::scenario::{LEASE, MAX_NODE_COUNT};
use super::world::World;
use crate::cluster::SessionEvent;
use crate::engine::{Event, JobEngine};
use crate::model::NodeId;

pub struct Process {
    /// Its position in [`World::processes`], and its name in the trace.
    pub index: usize,
    pub address: Option<SocketAddr>,
    pub nacos_server_index: usize,
    pub weight: f64,
    pub fingerprint: u64,
    /// `None` while it has not joined.
    pub id: Cell<Option<NodeId>>,

    pub engine: RefCell<JobEngine<RowSnapshot>>,
    pub driver_signal: Signal,
    pub driver_events: RefCell<VecDeque<Event<RowSnapshot>>>,
    pub session_signal: Signal,
    pub session_events: RefCell<VecDeque<SessionEvent>>,
    pub executors: Vec<ExecutorSlot>,
    pub waiting_executors: RefCell<Vec<usize>>,
    /// By executor index.
    pub cancellations: Vec<Cancellation>,
    /// Identifies the leader's pending operation, unless a cancellation has dropped it.
    pub leader_operation: Cell<Option<u64>>,
    pub operation_count: Cell<u64>,
    pub driver_poll_time: Cell<Millis>,
    /// When a task last called the engine.
    pub engine_access_time: Cell<Millis>,
    /// The duration of the slowest refresh of a single row.
    pub max_refresh_time: Cell<Millis>,
    pub is_draining: Cell<bool>,

    /// A fault has selected this process for a stop or a kill.
    pub is_terminating: Cell<bool>,
    pub is_stop_requested: Cell<bool>,
    pub is_grace_expired: Cell<bool>,
    pub is_job_stopped: Cell<bool>,
    pub has_exited: Cell<bool>,
    /// The next write of its claim is acknowledged, and not stored.
    pub loses_claim_write: Cell<bool>,
    pub frozen_until: Cell<Millis>,
    /// Only the job's driver is blocked until this time.
    pub stalled_until: Cell<Millis>,
    pub partitioned_until: Cell<Millis>,
    /// The end of the latest fault that affected this process in particular.
    last_fault_end: Cell<Option<Millis>>,
}

impl Process {
    /// Extends `fault_end`, which is one of this process's fields, to `until`.
    pub fn extend_fault(&self, fault_end: &Cell<Millis>, until: Millis) {
        fault_end.set(fault_end.get().max(until));
        self.record_fault(until);
    }

    pub fn record_fault(&self, until: Millis) {
        self.last_fault_end
            .set(self.last_fault_end.get().max(Some(until)));
    }

    pub fn has_recent_fault(&self, now: Millis) -> bool {
        self.last_fault_end
            .get()
            .is_some_and(|end| now < end + 3 * LEASE)
    }
}

/// The handle that each task of a process holds.
#[derive(Clone)]
pub struct Node {
    pub world: Rc<World>,
    pub process: Rc<Process>,
}

impl Deref for Node {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

pub fn get_running_nodes(world: &Rc<World>) -> Vec<Node> {
    let processes = world.processes.borrow();
    let running = processes.iter().filter(|it| !it.is_terminating.get());
    let build_node = |process: &Rc<Process>| Node {
        world: world.clone(),
        process: process.clone(),
    };
    running.map(build_node).collect()
}

pub fn start_node(world: &Rc<World>, fingerprint: u64) {
    let scenario = &world.scenario;
    // There are few ports, so that some processes share an address.
    let port = world.draw_index(2 * MAX_NODE_COUNT) as u16;
    let address = SocketAddr::from(([127, 0, 0, 1], port));
    let weight = world.choose_item(&[1.0, 1.0, 1.0, 2.0]);
    world.nacos.borrow_mut().registered.insert(address, weight);
    let config = scenario.build_engine_config(fingerprint, world.draw_number(0..u64::MAX));
    let process = Rc::new(Process {
        index: world.processes.borrow().len(),
        address: scenario.uses_nacos.then_some(address),
        nacos_server_index: world.draw_index(SERVER_COUNT),
        weight,
        fingerprint,
        id: Cell::default(),
        engine: RefCell::new(JobEngine::new(
            config,
            world.coverage.clone(),
            world.get_instant(),
        )),
        driver_signal: Signal::default(),
        driver_events: RefCell::default(),
        session_signal: Signal::default(),
        session_events: RefCell::default(),
        executors: (0..scenario.settings.concurrency)
            .map(|_| ExecutorSlot::default())
            .collect(),
        waiting_executors: RefCell::default(),
        cancellations: (0..=scenario.settings.concurrency)
            .map(|_| Cancellation::default())
            .collect(),
        leader_operation: Cell::default(),
        operation_count: Cell::default(),
        driver_poll_time: Cell::new(world.get_time()),
        engine_access_time: Cell::default(),
        max_refresh_time: Cell::default(),
        is_draining: Cell::default(),
        is_terminating: Cell::default(),
        is_stop_requested: Cell::default(),
        is_grace_expired: Cell::default(),
        is_job_stopped: Cell::default(),
        has_exited: Cell::default(),
        loses_claim_write: Cell::default(),
        frozen_until: Cell::default(),
        stalled_until: Cell::default(),
        partitioned_until: Cell::default(),
        last_fault_end: Cell::default(),
    });
    world.processes.borrow_mut().push(process.clone());
    Node {
        world: world.clone(),
        process,
    }
    .spawn_tasks();
}

impl Node {
    pub async fn sleep_for(&self, duration: Millis) {
        self.world.clock.sleep_for(duration).await;
        self.wait_until_runnable().await;
    }

    /// Returns whether `signal` was notified, as opposed to only `deadline` having passed.
    pub async fn wait_for_signal(&self, signal: &Signal, deadline: Option<Millis>) -> bool {
        signal.wait_until(&self.world.clock, deadline).await;
        self.wait_until_runnable().await;
        signal.take_notification()
    }

    /// Waits while the process is frozen, and forever once it has exited.
    async fn wait_until_runnable(&self) {
        let (world, process) = (&*self.world, &*self.process);
        while world.get_time() < process.frozen_until.get() {
            // Threads resume in any order.
            let remaining = process.frozen_until.get() - world.get_time();
            world
                .clock
                .sleep_for(remaining + world.draw_number(0..40))
                .await;
        }
        if process.has_exited.get() {
            pending().await
        }
    }
}
