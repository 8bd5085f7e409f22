//! A borrowed connection, and its cleanup when it is dropped.

use std::ops::{Deref, DerefMut};

use super::pool::{Checkout, Purpose};
use super::session::{PlanTimes, Session};
use super::{DbConnection, DbResult, StatementResult};
use crate::model::ErrorKind;
use crate::sql::Script;
use crate::threads::SERVICE;

/// What dropping a [`PooledConnection`] does.
#[derive(PartialEq)]
enum Cleanup {
    /// Rolls back and reuses the connection. Terminates the session if that fails.
    Rollback,
    /// The same for a connection that is known to be outside a transaction.
    Reset,
    Terminate,
}

/// A borrowed connection. Dropping it rolls back its transaction in the background, and the
/// connection counts against the pool's size until it is reusable or its session has ended.
pub(crate) struct PooledConnection {
    /// `None` only while the value is being dropped.
    parts: Option<(Session, Checkout)>,
    pub plan_times: PlanTimes,
    cleanup: Cleanup,
}

impl PooledConnection {
    pub(super) fn new(session: Session, plan_times: PlanTimes, checkout: Checkout) -> Self {
        let cleanup = match checkout.pool.purpose {
            // A cancelled handler can leave session state, such as locks or temporary tables.
            Purpose::Handlers => Cleanup::Terminate,
            _ => Cleanup::Rollback,
        };
        Self {
            parts: Some((session, checkout)),
            plan_times,
            cleanup,
        }
    }

    /// Returns the connection to its pool. No statement may be running and no transaction open.
    pub fn release(mut self) {
        if let Some((session, checkout)) = self.parts.take() {
            checkout.return_session(session, std::mem::take(&mut self.plan_times));
        }
    }

    /// Rolls back in the background and reuses the connection, even if a handler has used it.
    /// That handler must have returned.
    pub fn recycle(mut self) {
        self.cleanup = Cleanup::Rollback;
    }

    /// Runs a script that leaves no transaction open if it succeeds.
    pub async fn run_standalone(&mut self, script: Script) -> DbResult<Vec<StatementResult>> {
        let in_transaction = script.as_str().starts_with("BEGIN");
        self.cleanup = Cleanup::Terminate;
        let results = self.run(script).await;
        self.cleanup = match &results {
            Err(error) if error.get_kind() == ErrorKind::ConnectionLost => Cleanup::Terminate,
            _ if in_transaction => Cleanup::Rollback,
            _ => Cleanup::Reset,
        };
        results
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some((mut session, mut checkout)) = self.parts.take() else {
            return;
        };
        // SQLite has no server session, and closing its connection rolls back.
        let Some(sql) = checkout.pool.connector.session_sql else {
            return;
        };
        let reset = (self.cleanup != Cleanup::Terminate).then(|| {
            let reset = sql.build_reset(self.cleanup == Cleanup::Rollback);
            checkout.pool.connector.append_setup(reset)
        });
        checkout.begin_cleanup(reset.is_some());
        SERVICE.spawn(async move {
            if let Some(reset) = reset
                && session.try_reset(sql, reset).await
            {
                // The error may have come from preparing a statement, so no plan is trusted.
                return checkout.return_session(session, PlanTimes::default());
            }
            checkout.begin_cleanup(false);
            let Some(control) = checkout.pool.control.clone() else {
                return;
            };
            // A lease renewal cannot wait for the termination.
            let _checkout = (checkout.pool.purpose != Purpose::Coordination).then_some(checkout);
            if let Err(error) = session.terminate(sql, &control).await {
                tracing::debug!(%error, "could not terminate an abandoned database session");
            }
        });
    }
}

impl Deref for PooledConnection {
    type Target = DbConnection;

    fn deref(&self) -> &DbConnection {
        &self.parts.as_ref().expect("set until dropped").0.conn
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut DbConnection {
        &mut self.parts.as_mut().expect("set until dropped").0.conn
    }
}
