//! Tests of [`Session`] through its own interface, on a simulated clock and database.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::*;
use crate::model::{FencingToken, JobId, JobRecord, NodeId, Partitioner, Share};

const JOB: JobId = JobId(7);
const PEER: NodeId = NodeId(1);
const LEASE: Duration = Duration::from_millis(1200);
const WHOLE_TABLE: Share = Share {
    partitioner: Partitioner::Modulo,
    count: 1,
    slots: 0..1,
    bounds: None,
};

/// A job that always requests the whole table.
struct StubJob {
    ownership: RefCell<Ownership>,
    is_responsive: Cell<bool>,
}

impl JobLink for Rc<StubJob> {
    fn get_job_id(&self) -> JobId {
        JOB
    }

    fn with_ownership<T>(&self, access: impl FnOnce(&mut Ownership) -> T) -> T {
        access(&mut self.ownership.borrow_mut())
    }

    fn send_event(&self, event: ClusterEvent<'_>, _: Instant) {
        self.with_ownership(|ownership| match event {
            ClusterEvent::LeaseRenewed(expiry) => ownership.renew_lease(expiry),
            ClusterEvent::ClusterRead(..) => ownership.set_target_share(Some(WHOLE_TABLE)),
            ClusterEvent::OwnershipGranted(_, grant, _) => ownership.apply_grant(grant),
            ClusterEvent::PermissionChanged(_) => {}
            ClusterEvent::Evicted => ownership.handle_eviction(),
        });
    }

    fn list_reservation(&self, _: Instant) -> Option<Reservation> {
        None
    }

    fn get_health(&self, now: Instant) -> JobHealth {
        JobHealth {
            is_responsive: self.is_responsive.get(),
            is_changing: false,
            listing_deadline: now + LEASE,
            has_reserved_call: false,
            call_count: 0,
            has_suspect: false,
            is_restricted: false,
        }
    }

    fn get_stats(&self, _: Instant) -> JobStats {
        JobStats::default()
    }
}

struct Fixture {
    session: Session<Rc<StubJob>>,
    job: Rc<StubJob>,
    database: ClusterSnapshot,
    start: Instant,
    now: Instant,
    /// The commands for which this holds fail.
    should_fail: fn(&SessionCommand) -> bool,
    /// Each command, with its time in milliseconds since `start`.
    log: Vec<(u128, SessionCommand)>,
}

impl Fixture {
    fn new() -> Self {
        let now = Instant::now();
        let job = Rc::new(StubJob {
            ownership: Ownership::new(0).into(),
            is_responsive: true.into(),
        });
        let profile = NodeProfile {
            lease_ms: LEASE.as_millis() as u64,
            address: None,
            weight: 1.0,
            view: None,
        };
        Self {
            session: Session::new(vec![job.clone()], profile, 1, now),
            job,
            database: ClusterSnapshot {
                jobs: [(JOB, JobRecord::default())].into(),
                ..Default::default()
            },
            start: now,
            now,
            should_fail: |_| false,
            log: Vec::new(),
        }
    }

    /// Another node has claimed the whole table, and does not renew its lease unless the test does.
    fn with_peer() -> Self {
        let mut fixture = Self::new();
        fixture.insert_node(
            PEER,
            Claim {
                share: Some(WHOLE_TABLE),
                ..Claim::new(0)
            },
        );
        fixture
    }

    fn insert_node(&mut self, id: NodeId, claim: Claim) {
        let peer = Peer {
            id,
            joined: 0,
            counter: 0,
            lease: LEASE,
            address: None,
            weight: 1.0,
            view: None,
        };
        self.database.peers.push(peer);
        self.database
            .claims
            .entry(JOB)
            .or_default()
            .insert(id, claim);
    }

    /// Executes every command of the next `millis` milliseconds, each without latency.
    fn run_for(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            match self.session.poll_command(self.now) {
                Some((node, command)) => {
                    let response = self.execute_command(node, &command);
                    self.log
                        .push(((self.now - self.start).as_millis(), command));
                    self.send_response(node, response);
                }
                None => self.now = self.session.get_next_deadline().unwrap().min(end),
            }
        }
    }

    fn send_response(&mut self, node: NodeId, response: SessionResponse) {
        self.session
            .handle_event(SessionEvent::Response(node, response), self.now);
    }

    fn execute_command(&mut self, node: NodeId, command: &SessionCommand) -> SessionResponse {
        use {SessionCommand as Command, SessionResponse as Response};
        let (result, database) = (
            (!(self.should_fail)(command)).then_some(()),
            &mut self.database,
        );
        let claims = database.claims.entry(JOB).or_default();
        match command {
            Command::Join(_, claims) => {
                Response::Joined(result.map(|()| self.insert_node(node, claims[0].1.clone())))
            }
            Command::RenewLease(..) | Command::ReadLeases(_) => {
                let Some(own) = database.peers.iter_mut().find(|peer| peer.id == node) else {
                    return Response::Evicted;
                };
                if let (Some(()), Command::RenewLease(renewal, _)) = (result, command)
                    && renewal.get_previous_counters().contains(&own.counter)
                {
                    own.counter = renewal.counter;
                }
                Response::LeasesRead(result.map(|()| database.peers.clone()))
            }
            Command::EvictPeer(id, counter) => Response::PeerEvicted(result.map(|()| {
                database
                    .peers
                    .retain(|peer| (peer.id, peer.counter) != (*id, *counter))
            })),
            Command::ReadCluster => Response::ClusterRead(result.map(|()| database.clone())),
            Command::WriteClaims(writes) => Response::ClaimsWritten(
                result.map(|()| claims.extend([(node, writes[0].claim.clone())])),
            ),
            Command::DrawTokens(_) => Response::TokensDrawn(result.map(|()| vec![FencingToken(1)])),
            Command::DeleteReservations(id) => {
                Response::RecordsDeleted(result.map(|()| drop(database.reservations.remove(id))))
            }
            Command::DeleteEvictedClaims(id) => {
                Response::RecordsDeleted(result.map(|()| claims.retain(|node, _| node != id)))
            }
        }
    }

    /// When each command was sent whose `Debug` text starts with `prefix`.
    fn get_send_times(&self, prefix: &str) -> Vec<u128> {
        let matches_prefix = |(_, command): &&(_, _)| format!("{command:?}").starts_with(prefix);
        self.log
            .iter()
            .filter(matches_prefix)
            .map(|(time, _)| *time)
            .collect()
    }

    /// When each renewal with a report was sent.
    fn get_report_times(&self) -> Vec<u128> {
        let get_time = |(time, command): &(u128, _)| match command {
            SessionCommand::RenewLease(renewal, _) => renewal.report.as_ref().map(|_| *time),
            _ => None,
        };
        self.log.iter().filter_map(get_time).collect()
    }

    fn get_node(&self) -> NodeId {
        self.session.get_current_lease().unwrap().0
    }

    fn can_start_rows(&self) -> bool {
        self.job
            .with_ownership(|ownership| ownership.owns_unit(1) && ownership.has_lease(self.now))
    }
}

#[test]
fn lease_is_valid_for_three_quarters_from_when_the_join_was_sent() {
    let mut fixture = Fixture::new();
    let (node, _) = fixture.session.poll_command(fixture.now).unwrap();
    fixture.now += Duration::from_millis(500);
    assert_eq!(fixture.session.poll_command(fixture.now), None);
    fixture.send_response(node, SessionResponse::Joined(Some(())));
    assert_eq!(
        fixture.session.get_current_lease(),
        Some((node, fixture.start + LEASE * 3 / 4))
    );
}

#[test]
fn failed_join_is_repeated_with_doubling_delays() {
    let mut fixture = Fixture::new();
    fixture.should_fail = |_| true;
    fixture.run_for(200);
    assert_eq!(fixture.get_send_times("Join"), [0, 20, 60, 140]);
    assert_eq!(fixture.session.get_current_lease(), None);
}

#[test]
fn share_is_acquired_by_writing_the_claim_and_then_reading_the_others() {
    use SessionCommand::{DrawTokens, Join, ReadCluster, RenewLease, WriteClaims};
    let mut fixture = Fixture::new();
    fixture.run_for(1);
    let commands = Vec::from_iter(fixture.log.iter().map(|(_, command)| command));
    assert!(
        matches!(
            commands[..],
            [
                Join(..),
                RenewLease(..),
                ReadCluster,
                WriteClaims(_),
                ReadCluster,
                DrawTokens(_)
            ]
        ),
        "{commands:?}"
    );
    assert!(fixture.can_start_rows());
}

#[test]
fn share_is_not_acquired_until_its_claim_and_token_succeed() {
    let failures: [fn(&SessionCommand) -> bool; 2] = [
        |command| matches!(command, SessionCommand::WriteClaims(_)),
        |command| matches!(command, SessionCommand::DrawTokens(_)),
    ];
    for should_fail in failures {
        let mut fixture = Fixture {
            should_fail,
            ..Fixture::new()
        };
        fixture.run_for(1000);
        assert!(!fixture.can_start_rows() && fixture.log.len() < 40);
        fixture.should_fail = |_| false;
        fixture.run_for(200);
        assert!(fixture.can_start_rows());
    }
}

#[test]
fn every_second_read_of_the_leases_is_a_renewal_that_omits_an_unchanged_report() {
    let mut fixture = Fixture::new();
    fixture.run_for(700);
    assert_eq!(fixture.get_report_times(), [0]);
    assert_eq!(fixture.get_send_times("RenewLease"), [0, 200, 400, 600]);
    assert_eq!(fixture.get_send_times("ReadLeases"), [100, 300, 500]);
}

#[test]
fn changed_weight_is_written_by_the_next_renewal() {
    let mut fixture = Fixture::new();
    fixture.run_for(50);
    fixture
        .session
        .handle_event(SessionEvent::WeightsChanged(2.0, None), fixture.now);
    fixture.run_for(500);
    assert_eq!(fixture.get_report_times(), [0, 200]);
}

#[test]
fn node_whose_renewals_fail_loses_its_lease_and_evicts_no_peer() {
    let mut fixture = Fixture::with_peer();
    fixture.run_for(50);
    fixture.should_fail = |command| matches!(command, SessionCommand::RenewLease(..));
    fixture.run_for(5000);
    assert_eq!(
        fixture.session.get_current_lease().unwrap().1,
        fixture.start + LEASE * 3 / 4
    );
    assert_eq!(fixture.get_send_times("ReadLeases"), [100]);
    // The peer may have been unable to renew for the same reason, so it gets a whole lease again.
    fixture.should_fail = |_| false;
    fixture.run_for(1100);
    assert!(fixture.database.has_lease(PEER));
}

#[test]
fn peer_is_evicted_after_a_lease_without_renewal_and_its_share_is_acquired() {
    let mut fixture = Fixture::with_peer();
    fixture.run_for(1200);
    assert!(!fixture.can_start_rows());
    fixture.run_for(1);
    assert_eq!(fixture.get_send_times("EvictPeer(NodeId(1), 0)"), [1200]);
    assert_eq!(
        fixture.get_send_times("DeleteEvictedClaims(NodeId(1))"),
        [1200]
    );
    assert!(fixture.can_start_rows());
}

#[test]
fn reserved_unit_of_an_evicted_node_is_excluded_until_its_reservation_ends() {
    let mut fixture = Fixture::new();
    let reservation = Reservation {
        ages_secs: Vec::new(),
        fingerprint: 0,
        duration_ms: 2000,
        units: vec![5],
    };
    fixture
        .database
        .reservations
        .insert(PEER, [(JOB, reservation)].into());
    let owns_reserved_unit = |fixture: &Fixture| fixture.job.ownership.borrow().owns_unit(5);
    fixture.run_for(1999);
    assert!(fixture.can_start_rows() && !owns_reserved_unit(&fixture));
    fixture.run_for(200);
    assert!(owns_reserved_unit(&fixture) && fixture.database.reservations.is_empty());
}

#[test]
fn evicted_node_without_reserved_calls_deletes_its_own_reservations() {
    let mut fixture = Fixture::new();
    fixture.run_for(50);
    let reservation = Reservation {
        ages_secs: Vec::new(),
        fingerprint: 0,
        duration_ms: 30_000,
        units: vec![1],
    };
    let node = fixture.get_node();
    fixture.database.peers.clear();
    fixture
        .database
        .reservations
        .insert(node, [(JOB, reservation)].into());
    fixture.run_for(400);
    assert!(fixture.can_start_rows() && fixture.database.reservations.is_empty());
}

#[test]
fn report_is_written_again_after_a_renewal_was_lost() {
    let mut fixture = Fixture::new();
    fixture.run_for(250);
    fixture.database.peers[0].counter = 0;
    fixture.run_for(500);
    assert_eq!(fixture.get_report_times(), [0, 400]);
}

#[test]
fn peer_that_renews_keeps_its_lease_and_its_share() {
    let mut fixture = Fixture::with_peer();
    for _ in 0..5 {
        fixture.run_for(1000);
        fixture.database.peers[0].counter += 1;
    }
    assert!(fixture.get_send_times("EvictPeer").is_empty() && !fixture.can_start_rows());
}

#[test]
fn node_without_its_lease_or_claim_joins_under_a_new_id() {
    let deletions: [fn(&mut ClusterSnapshot); 2] = [|it| it.peers.clear(), |it| it.claims.clear()];
    for delete_rows in deletions {
        let mut fixture = Fixture::new();
        fixture.run_for(50);
        let old_node = fixture.get_node();
        delete_rows(&mut fixture.database);
        fixture.run_for(200);
        assert_ne!(fixture.get_node(), old_node);
        assert_eq!(
            fixture.get_send_times("DrawTokens").last(),
            fixture.get_send_times("Join").last()
        );
        assert!(fixture.can_start_rows());
    }
}

#[test]
fn responses_for_a_previous_id_are_ignored() {
    let mut fixture = Fixture::new();
    fixture.run_for(50);
    let old_node = fixture.get_node();
    fixture.send_response(old_node, SessionResponse::Evicted);
    assert!(!fixture.can_start_rows());
    fixture.run_for(50);
    let lease = fixture.session.get_current_lease();
    for response in [
        SessionResponse::Evicted,
        SessionResponse::ClusterRead(Some(ClusterSnapshot::default())),
    ] {
        fixture.send_response(old_node, response);
        assert_eq!(fixture.session.get_current_lease(), lease);
    }
}

#[test]
fn unresponsive_job_stops_renewals_until_it_responds() {
    let mut fixture = Fixture::new();
    fixture.run_for(50);
    fixture.job.is_responsive.set(false);
    fixture.run_for(1000);
    assert_eq!(fixture.get_send_times("RenewLease"), [0]);
    assert!(!fixture.can_start_rows());
    fixture.job.is_responsive.set(true);
    fixture.run_for(100);
    assert!(fixture.can_start_rows());
}

#[test]
fn refresh_request_reads_the_cluster_immediately() {
    let mut fixture = Fixture::new();
    fixture.run_for(50);
    fixture
        .session
        .handle_event(SessionEvent::RefreshRequested, fixture.now);
    fixture.run_for(1);
    assert_eq!(fixture.get_send_times("ReadCluster"), [0, 0, 50]);
}
