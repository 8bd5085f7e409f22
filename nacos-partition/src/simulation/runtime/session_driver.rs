//! Executes the session's commands on the model database.

use std::time::Duration;

use crate::cluster::{
    Claim, NodeProfile, Renewal, Session, SessionCommand, SessionEvent, SessionResponse,
};
use crate::model::{LEADER_UNIT, NodeId, Partitioner};
use crate::simulation::clock::Millis;
use crate::simulation::coverage::Case;
use crate::simulation::invariants::{check_renewal, check_write_before_read};
use crate::simulation::node::Node;
use crate::simulation::scenario::{JOB_ID, LEASE};

impl Node {
    pub(super) async fn run_session(self) {
        let world = &*self.world;
        let profile = NodeProfile {
            lease_ms: LEASE,
            address: self.address,
            weight: self.weight,
            view: None,
        };
        let seed = world.draw_number(0..u64::MAX);
        let mut session = Session::new(vec![self.clone()], profile, seed, world.get_instant());
        let (mut nacos_revision, mut stored_share) = (None, None);
        loop {
            let (now, revision) = (world.get_instant(), world.nacos.borrow().revision);
            if nacos_revision.replace(revision) != Some(revision) {
                let nacos = world.nacos.borrow();
                let weights = self
                    .address
                    .and(nacos.list_instances(self.nacos_server_index));
                session.handle_event(
                    SessionEvent::WeightsChanged(self.weight, weights.cloned()),
                    now,
                );
            }
            loop {
                while let Some((id, command)) = session.poll_command(now) {
                    match command {
                        SessionCommand::RenewLease(..) => check_renewal(&self),
                        SessionCommand::DrawTokens(_) => {
                            check_write_before_read(&self, stored_share.as_ref())
                        }
                        _ => {}
                    }
                    let node = self.clone();
                    world.clock.spawn_task(async move {
                        let response = node.execute_session_command(id, command).await;
                        node.send_session_event(SessionEvent::Response(id, response));
                    });
                }
                let Some(event) = self.session_events.borrow_mut().pop_front() else {
                    break;
                };
                if let SessionEvent::Response(id, SessionResponse::Joined(_)) = &event {
                    trace!(world, "node {} has tried to join as {id}", self.index);
                }
                if let SessionEvent::Response(id, SessionResponse::ClusterRead(Some(snapshot))) =
                    &event
                    && self.id.get() == Some(*id)
                {
                    if !snapshot.reservations.is_empty() {
                        world.record_case(Case::ReservationRead);
                    }
                    stored_share = snapshot.claims[&JOB_ID]
                        .get(id)
                        .and_then(|claim| claim.share.clone());
                }
                session.handle_event(event, now);
                let id = session.get_current_lease().map(|(id, _)| id);
                if self.id.replace(id).is_some() && id.is_none() {
                    trace!(world, "node {} detects its eviction", self.index);
                    world.record_case(Case::NodeRejoined);
                }
            }
            let deadline = session
                .get_next_deadline()
                .map(|it| world.convert_instant(it));
            let deadline = deadline.unwrap_or(world.get_time() + LEASE / 12);
            self.wait_for_signal(&self.session_signal, Some(deadline))
                .await;
        }
    }

    fn record_claim_cases(&self, id: NodeId, claim: &Claim) {
        let get_partitioner = |claim: &Claim| claim.share.as_ref().map(|it| it.partitioner);
        let stored = self
            .world
            .get_database()
            .claims
            .get(&id)
            .map(|it| it.claim.clone());
        let has_in_flight_unit = claim.in_flight_units.iter().any(|it| *it != LEADER_UNIT);
        let (partitioner, proposal) = (get_partitioner(claim), claim.proposal.as_ref());
        let is_range = matches!(partitioner, Some(Partitioner::Ranges(_)));
        let is_withdrawal = stored.is_some_and(|it| it.proposal.is_some())
            && proposal.is_none()
            && claim.load.is_idle();
        let cases = [
            (Case::InFlightUnitClaimed, has_in_flight_unit),
            (
                Case::BlocksClaimed,
                matches!(partitioner, Some(Partitioner::Blocks(_))),
            ),
            (Case::RangeClaimed, is_range),
            (
                Case::RangeClaimedWithInFlightUnit,
                is_range && has_in_flight_unit,
            ),
            (
                Case::RehashClaimed,
                matches!(partitioner, Some(Partitioner::Rehash(_))),
            ),
            (
                Case::WeightReduced,
                proposal.is_some_and(|it| !it.reductions.is_empty()),
            ),
            (Case::DivisionWithdrawn, is_withdrawal),
        ];
        let reached = cases.into_iter().filter(|(_, is_reached)| *is_reached);
        reached.for_each(|(case, _)| self.world.record_case(case));
    }

    async fn execute_session_command(
        &self,
        id: NodeId,
        command: SessionCommand,
    ) -> SessionResponse {
        match command {
            SessionCommand::Join(profile, mut claims) => {
                SessionResponse::Joined(self.join_cluster(id, profile, claims.remove(0).1).await)
            }
            SessionCommand::RenewLease(renewal, timeout) => {
                self.read_leases(id, Some(renewal), timeout).await
            }
            SessionCommand::ReadLeases(timeout) => self.read_leases(id, None, timeout).await,
            SessionCommand::EvictPeer(peer, counter) => {
                let eviction = self.send_with_timeout(LEASE / 3, move |world| {
                    if world.get_database().evict_node(peer, counter) {
                        world.get_checker().check_eviction(world, peer);
                    }
                });
                SessionResponse::PeerEvicted(eviction.await)
            }
            SessionCommand::ReadCluster => SessionResponse::ClusterRead(
                self.send_statement(|world| world.get_database().read_cluster(world.get_time()))
                    .await,
            ),
            SessionCommand::WriteClaims(mut writes) => {
                let write = writes.remove(0);
                trace!(self.world, "node {} sends {write:?}", self.index);
                self.record_claim_cases(id, &write.claim);
                let is_lost = self.loses_claim_write.take();
                if is_lost {
                    self.world.record_case(Case::ClaimWriteLost);
                }
                match self
                    .send_statement(move |world| {
                        is_lost || world.get_database().write_claim(id, write)
                    })
                    .await
                {
                    Some(false) => SessionResponse::Evicted,
                    result => SessionResponse::ClaimsWritten(result.map(drop)),
                }
            }
            SessionCommand::DrawTokens(_) => {
                let tokens = self
                    .send_statement(|world| vec![world.get_database().draw_token()])
                    .await;
                trace!(self.world, "node {} draws {tokens:?}", self.index);
                SessionResponse::TokensDrawn(tokens)
            }
            SessionCommand::DeleteReservations(peer) => {
                let deletion =
                    self.send_statement(move |world| world.get_database().delete_lease(peer));
                SessionResponse::RecordsDeleted(deletion.await)
            }
            SessionCommand::DeleteEvictedClaims(peer) => {
                SessionResponse::RecordsDeleted(self.delete_claims(peer).await)
            }
        }
    }

    async fn join_cluster(&self, id: NodeId, profile: NodeProfile, claim: Claim) -> Option<()> {
        self.send_statement(move |world| {
            world
                .get_database()
                .insert_lease(id, profile, world.get_time())
        })
        .await?;
        self.send_statement(move |world| world.get_database().insert_claim(id, claim))
            .await
    }

    /// With `renewal`, first renews the lease.
    async fn read_leases(
        &self,
        id: NodeId,
        renewal: Option<Renewal>,
        timeout: Duration,
    ) -> SessionResponse {
        let read = self.send_with_timeout(timeout.as_millis() as Millis, move |world| {
            let mut database = world.get_database();
            if let Some(renewal) = renewal {
                database.renew_lease(id, renewal);
            }
            database.read_leases(id)
        });
        match read.await {
            Some(None) => SessionResponse::Evicted,
            peers => SessionResponse::LeasesRead(peers.flatten()),
        }
    }

    async fn delete_claims(&self, peer: NodeId) -> Option<()> {
        self.send_statement(move |world| {
            world
                .get_database()
                .abort_transactions(|it| it.node == peer)
        })
        .await?;
        self.send_statement(move |world| {
            world
                .get_database()
                .delete_evicted_claim(peer, world.get_time())
        })
        .await
    }
}
