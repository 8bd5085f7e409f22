//! The faults. Each restores the network and the cluster's size when it ends, except for a join and
//! a stop, which offset each other.

use std::ops::Range;
use std::time::Duration;

use nacos_partition_tests::Fault as NetworkFault;
use nacos_partition_tests::cluster::{FaultEffect, Job};

use super::trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    Join,
    Stop,
    RollingRestart,
    Kill,
    KillAll,
    Freeze,
    Stall,
    CutFromDatabase,
    CutFromBoth,
    CutFromNacos,
    NacosRestart,
    DatabaseRestart,
    DatabaseStall,
    Failover,
    SwallowedReplies,
    LostCommitReply,
    RowLock,
    CrashingRow,
    RejectedCompletion,
    ChangingRow,
}

impl Fault {
    /// The fault occurs in one of this many passes over the faults. Slow faults are rarer.
    pub fn get_period(self) -> usize {
        use Fault::*;
        match self {
            Join | Stop | LostCommitReply | RowLock | RejectedCompletion | ChangingRow => 1,
            KillAll | CutFromNacos | NacosRestart | CrashingRow => 6,
            _ => 3,
        }
    }

    /// Whether it can evict a node that has running handlers, apart from the database's faults.
    pub fn can_cause_eviction(self) -> bool {
        use Fault::*;
        matches!(
            self,
            Kill | KillAll | Freeze | Stall | CutFromDatabase | CutFromBoth | SwallowedReplies
        )
    }
}

impl Trial {
    pub async fn inject_fault(&mut self, fault: Fault) {
        let live_nodes = self.cluster.get_live_nodes();
        let mut others = live_nodes.clone();
        let target = others.remove(self.random.usize(..live_nodes.len()));
        let network_fault = if self.random.bool() {
            NetworkFault::BlackHole
        } else {
            NetworkFault::Reset
        };
        match fault {
            Fault::Join => drop(self.cluster.start(1).await),
            Fault::Stop => self.cluster.stop(target).await,
            Fault::RollingRestart => {
                for node in live_nodes {
                    self.cluster.stop(node).await;
                    self.cluster.start(1).await;
                }
            }
            Fault::Kill => {
                self.cluster.kill(&[target]).await;
                self.wait_for_recovery(&others).await;
                self.cluster.start(1).await;
            }
            Fault::KillAll => {
                self.cluster.kill(&live_nodes).await;
                self.cluster.start(live_nodes.len()).await;
            }
            Fault::Freeze => {
                self.cluster.freeze(target).await;
                self.wait_for_recovery(&others).await;
                self.cluster.resume(target).await;
            }
            // The node resumes at about the time of its lease's expiry or its eviction.
            Fault::Stall => {
                self.cluster.freeze(target).await;
                self.sleep_random_millis(2500..4500).await;
                self.cluster.resume(target).await;
            }
            Fault::CutFromDatabase | Fault::CutFromBoth => {
                self.cluster
                    .open_fault_window(FaultEffect::LeaseLost, &[target]);
                self.cluster[target]
                    .get_database_proxy()
                    .set_fault(network_fault);
                if fault == Fault::CutFromBoth {
                    self.cluster[target].nacos.set_fault(network_fault);
                }
                self.wait_for_recovery(&others).await;
            }
            // The longer durations exceed the instance's expiry, and then the retention of its
            // share.
            Fault::CutFromNacos => {
                self.cluster[target].nacos.set_fault(network_fault);
                self.sleep_random_millis(2000..14_000).await;
            }
            Fault::NacosRestart => self.restart_nacos(network_fault).await,
            Fault::DatabaseRestart => self.restart_database().await,
            Fault::DatabaseStall => self.stall_database().await,
            Fault::Failover => self.fail_over_database(target).await,
            Fault::SwallowedReplies => {
                self.cluster
                    .open_fault_window(FaultEffect::LeaseLost, &[target]);
                self.cluster[target]
                    .get_database_proxy()
                    .set_fault(NetworkFault::DropReplies);
                self.sleep_random_millis(500..5000).await;
                self.cluster[target]
                    .get_database_proxy()
                    .set_fault(NetworkFault::Pass);
                self.cluster[target]
                    .get_database_proxy()
                    .reset_connections();
            }
            Fault::LostCommitReply => {
                self.cluster
                    .open_fault_window(FaultEffect::ConnectionLost, &[target]);
                for _ in 0..3 {
                    self.cluster[target].drop_commit_reply().await;
                }
                self.cluster[target]
                    .get_database_proxy()
                    .reset_connections();
            }
            Fault::RowLock => {
                self.hold_lock(Job::Mail).await;
                self.hold_lock(Job::Settle).await;
            }
            Fault::CrashingRow => self.insert_crashing_row().await,
            Fault::RejectedCompletion => self.reject_completion().await,
            Fault::ChangingRow => self.change_running_rows().await,
        }
        self.set_database_fault(NetworkFault::Pass);
        for node in self.cluster.get_live_nodes() {
            self.cluster[node].nacos.set_fault(NetworkFault::Pass);
        }
    }

    pub async fn sleep_random_millis(&mut self, millis: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.random.u64(millis))).await;
    }

    /// Restarts a private Nacos. A shared one is made unreachable with `network_fault` instead.
    async fn restart_nacos(&mut self, network_fault: NetworkFault) {
        let Some(mut nacos) = self.nacos.take() else {
            for node in self.cluster.get_live_nodes() {
                self.cluster[node].nacos.set_fault(network_fault);
            }
            return self.sleep_random_millis(4000..8000).await;
        };
        nacos.kill().await;
        self.sleep_random_millis(0..4000).await;
        nacos.restart().await;
        self.nacos = Some(nacos);
        // After a restart, its instance lists are empty, then partial.
        self.sleep_random_millis(2000..3000).await;
    }
}
