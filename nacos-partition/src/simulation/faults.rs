//! The faults of processes, the database, Nacos and single rows.

use std::rc::Rc;

use super::application::edit_rows;
use super::clock::Millis;
use super::database::RowFault;
use super::failover::fail_over;
use super::nacos::{InstanceList, SERVER_COUNT, ServerState};
use super::node::{Node, get_running_nodes, start_node};
use super::scenario::{FAULTS_END, LEASE, MAX_NODE_COUNT};
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Join,
    /// A node joins with another fingerprint.
    Deploy,
    Stop,
    Kill,
    Freeze,
    /// A job's driver is blocked, while its session and its executors run.
    DriverStall,
    NetworkPartition,
    DatabaseOutage,
    DatabaseStall,
    Failover,
    /// A failover that loses only one write of a claim.
    LostClaimWrite,
    CrashingRow,
    HandlerOutage,
    WeightChange,
    SwitchToHashing,
    TogglePause,
    NacosPartialList,
    NacosEmptyList,
    NacosOutage,
    /// The application edits rows, also while their handlers run.
    RowEdits,
    Rows(RowFault),
}

impl Fault {
    pub const ALL: [Self; 25] = [
        Self::Join,
        Self::Deploy,
        Self::Stop,
        Self::Kill,
        Self::Freeze,
        Self::DriverStall,
        Self::NetworkPartition,
        Self::DatabaseOutage,
        Self::DatabaseStall,
        Self::Failover,
        Self::LostClaimWrite,
        Self::CrashingRow,
        Self::HandlerOutage,
        Self::WeightChange,
        Self::SwitchToHashing,
        Self::TogglePause,
        Self::NacosPartialList,
        Self::NacosEmptyList,
        Self::NacosOutage,
        Self::RowEdits,
        Self::Rows(RowFault::Locked),
        Self::Rows(RowFault::RejectedWrite),
        Self::Rows(RowFault::RejectedCommit),
        Self::Rows(RowFault::FilterError),
        Self::Rows(RowFault::TooLarge),
    ];
}

/// Starts the cluster, and injects faults until [`FAULTS_END`]. The job then has a member.
pub async fn inject_faults(world: Rc<World>) {
    let scenario = &world.scenario;
    for _ in 0..scenario.node_count {
        start_node(&world, 0);
    }
    loop {
        let interval = world.draw_number(0..scenario.max_fault_interval);
        world
            .clock
            .sleep_for(interval.min(FAULTS_END - world.get_time()))
            .await;
        world.nacos.borrow_mut().revision += 1;
        if world.get_time() == FAULTS_END {
            break;
        }
        if !scenario.faults.is_empty() {
            inject_fault(&world, world.choose_item(&scenario.faults));
        }
    }
    world.get_database().job.pause_reason = None;
    let mut nacos = world.nacos.borrow_mut();
    for weight in nacos.registered.values_mut() {
        *weight = weight.max(1.0);
    }
    // Servers that continue to disagree must not keep the work from finishing.
    let address = world.choose_item(&get_running_nodes(&world)).address;
    for server in &mut nacos.servers {
        if let ServerState::Stale(list) = server {
            list.extend(address.map(|address| (address, 1.0)));
        }
    }
}

fn inject_fault(world: &Rc<World>, fault: Fault) {
    let (running, now) = (get_running_nodes(world), world.get_time());
    let node = world.choose_item(&running);
    let until = now + world.draw_number(0..2 * LEASE);
    let may_add_node = running.len() < MAX_NODE_COUNT.min(world.scenario.node_count + 2);
    let set_server = |state| world.nacos.borrow_mut().servers[node.nacos_server_index] = state;
    trace!(world, "{fault:?}: node {}, until {until}", node.index);
    match fault {
        Fault::Join if may_add_node => start_node(world, node.fingerprint),
        Fault::Deploy if may_add_node => start_node(world, node.fingerprint + 1),
        Fault::Join | Fault::Deploy => {}
        Fault::Stop | Fault::Kill => {
            if running.len() <= world.scenario.node_count {
                start_node(world, node.fingerprint);
            }
            node.is_terminating.set(true);
            node.has_exited.set(fault == Fault::Kill);
            world.clock.spawn_task(node.stop_gracefully());
        }
        Fault::Freeze => node.extend_fault(&node.frozen_until, until),
        // The session renews the lease for the first `LEASE` of a stall.
        Fault::DriverStall => node.extend_fault(&node.stalled_until, until + (until - now) / 2),
        Fault::NetworkPartition => node.extend_fault(&node.partitioned_until, until),
        // Two outages within a lease can let one node renew and not another.
        Fault::DatabaseOutage | Fault::DatabaseStall | Fault::Failover
            if now < world.database_outage_end.get() + LEASE / 2 => {}
        Fault::DatabaseOutage => world.begin_outage(until, false),
        Fault::DatabaseStall => {
            let max_time = world.choose_item(&[LEASE, 2 * LEASE, 20_000]);
            world.begin_outage(now + world.draw_number(0..max_time), true);
        }
        // Most invariants do not hold after one, so it is rare, and late in the run.
        Fault::Failover
            if !(FAULTS_END / 2..FAULTS_END - 1_000).contains(&now) || !world.draw_fault(30) => {}
        Fault::Failover => world.clock.spawn_task(fail_over(world.clone())),
        Fault::LostClaimWrite => node.loses_claim_write.set(true),
        Fault::CrashingRow if world.get_database().has_crashing_row() => {}
        Fault::CrashingRow => {
            let index = world.draw_index(world.scenario.row_count);
            world.get_database().rows[index].fault = Some((RowFault::Crash, Millis::MAX));
        }
        Fault::HandlerOutage => world.handler_outage_end.set(until.min(FAULTS_END)),
        Fault::WeightChange => {
            if let Some(address) = node.address {
                let weight = world.choose_item(&[0.0, 0.5, 1.0, 1.0, 2.0, 3.0]);
                world.nacos.borrow_mut().registered.insert(address, weight);
            }
        }
        Fault::SwitchToHashing => world.get_database().job.is_hashed = true,
        Fault::TogglePause => {
            let reason = &mut world.get_database().job.pause_reason;
            *reason = reason.is_none().then(|| "paused by an operator".into());
        }
        Fault::NacosPartialList => {
            let mut list = world.nacos.borrow().registered.clone();
            list.retain(|_, _| !world.draw_fault(30));
            set_server(ServerState::Stale(list));
        }
        Fault::NacosEmptyList => set_server(ServerState::Stale(InstanceList::new())),
        Fault::NacosOutage => {
            world.nacos.borrow_mut().servers[world.draw_index(SERVER_COUNT)] = ServerState::Current;
            set_server(ServerState::Unavailable);
        }
        Fault::RowEdits => world
            .clock
            .spawn_task(edit_rows(world.clone(), until.min(FAULTS_END))),
        Fault::Rows(row_fault) => {
            for row in &mut world.get_database().rows {
                if world.draw_fault(30) && !row.is_crashing() {
                    row.fault = Some((row_fault, until.min(FAULTS_END)));
                }
            }
        }
    }
}

/// The handler of row `row_index` ends the process, which is restarted at once.
pub fn crash_node(node: &Node, row_index: usize) {
    let world = &node.world;
    trace!(world, "row {row_index} crashes node {}", node.index);
    world.get_checker().check_crash(world, row_index);
    node.has_exited.set(true);
    if !node.is_terminating.replace(true) {
        start_node(world, node.fingerprint);
    }
    // A stale list would lack the new node for good.
    if world.get_time() >= FAULTS_END {
        let mut nacos = world.nacos.borrow_mut();
        nacos.servers.fill_with(|| ServerState::Current);
        nacos.revision += 1;
    }
}
