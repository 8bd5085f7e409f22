//! A node's [`Control`], and its alerts.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Node, Shared};
use crate::Control;
use crate::alerts::AlertMonitor;
use crate::runtime::JobHandle;
use crate::status::{CountLimits, NodeTables, StatusReader};
use crate::storage::Table;
use crate::threads::SERVICE;

impl AsRef<Table> for JobHandle {
    fn as_ref(&self) -> &Table {
        &self.prepared.table
    }
}

impl Shared {
    pub(super) fn create_control(&self, limits: CountLimits) -> Control {
        let tables = NodeTables::new(self.context.list_handles());
        Control::new(self.preparer.databases.clone(), tables, limits)
    }

    /// The task ends within a few seconds of the cancellation of `finishing`.
    pub(super) fn spawn_alerts(self: &Arc<Self>, finishing: CancellationToken) -> JoinHandle<()> {
        let (shared, databases) = (self.clone(), self.preparer.databases.clone());
        let tables = NodeTables::new(self.context.list_handles());
        let reader = StatusReader::new(databases.clone(), tables, CountLimits::NODE);
        // Before the node's first report, which the other nodes read only once.
        let monitor = AlertMonitor::new(&self.config, &self.jobs, databases, reader);
        SERVICE.spawn(async move {
            if let Some(monitor) = monitor {
                let task = monitor.run_monitor(shared.session.clone(), finishing);
                shared.supervisor.run_task("its alerts", task).await;
            }
        })
    }
}

impl Node {
    /// Inspects and steers the whole cluster, within this node's `max_connections`. It also works
    /// after the node has stopped.
    pub fn control(&self) -> Control {
        self.0.create_control(CountLimits::COMMAND)
    }
}
