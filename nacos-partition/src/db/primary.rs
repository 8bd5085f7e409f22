//! Which server is a database's primary, as the connections of all its pools have found.
//!
//! Only writes fail on a demoted server. So when one connection finds a change, a new
//! **generation** begins, and the pools use no connection of an earlier one.

use tokio::sync::watch;

use super::{DbError, DbResult, Row};

/// The result of `SessionSql::build_server_query`.
#[derive(PartialEq)]
pub(super) struct ServerState {
    pub id: String,
    pub is_read_only: bool,
}

impl ServerState {
    pub fn decode(row: &Row) -> DbResult<Self> {
        Ok(Self {
            id: row.get_text(0)?,
            is_read_only: row.get_text(1)? != "0",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

#[derive(Clone, Default)]
pub(super) struct Primary(watch::Sender<PrimaryState>);

#[derive(Default)]
struct PrimaryState {
    /// The last server that was found writable.
    server: Option<ServerState>,
    generation: Generation,
}

impl Primary {
    pub fn get_generation(&self) -> Generation {
        self.0.borrow().generation
    }

    pub fn is_current(&self, server: &ServerState) -> bool {
        self.0.borrow().server.as_ref() == Some(server)
    }

    #[cfg(feature = "postgres")]
    pub async fn wait_for_generation_after(&self, generation: Generation) {
        let mut states = self.0.subscribe();
        let _ = states.wait_for(|it| it.generation != generation).await;
    }

    /// Records the state of a connection's server, from a query that was sent in `sent_in`.
    /// Returns the connection's generation, or an error if it must not be used.
    pub fn record_server(&self, server: ServerState, sent_in: Generation) -> DbResult<Generation> {
        let mut result = Err(DbError::NotPrimary);
        self.0.send_if_modified(|state| {
            let previous = state.server.as_ref();
            let has_changed = match previous {
                None if server.is_read_only => return false,
                None => false,
                Some(it) if it.id == server.id => server.is_read_only && !it.is_read_only,
                // A reply that was sent before the last change must not undo it.
                Some(_) if server.is_read_only || sent_in != state.generation => return false,
                Some(_) => true,
            };
            state.generation.0 += u64::from(has_changed);
            if !server.is_read_only {
                result = Ok(state.generation);
            }
            state.server = Some(server);
            has_changed
        });
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(primary: &Primary, id: &str, is_read_only: bool, sent_in: u64) -> Option<u64> {
        let id = id.into();
        let result = primary.record_server(ServerState { id, is_read_only }, Generation(sent_in));
        result.ok().map(|generation| generation.0)
    }

    #[test]
    fn demotion_and_promotion_each_begin_one_generation() {
        let primary = Primary::default();
        assert_eq!(record(&primary, "a", false, 0), Some(0));
        assert_eq!(record(&primary, "a", false, 0), Some(0));
        for sent_in in [0, 1] {
            assert_eq!(record(&primary, "a", true, sent_in), None);
            assert_eq!(primary.get_generation(), Generation(1));
        }
        assert_eq!(record(&primary, "b", false, 1), Some(2));
        assert_eq!(record(&primary, "b", false, 1), Some(2));
    }

    #[test]
    fn replica_and_late_reply_of_the_old_primary_change_nothing() {
        let primary = Primary::default();
        assert_eq!(record(&primary, "replica", true, 0), None);
        assert_eq!(record(&primary, "a", false, 0), Some(0));
        assert_eq!(record(&primary, "replica", true, 0), None);
        assert_eq!(record(&primary, "b", false, 0), Some(1));
        assert_eq!(record(&primary, "a", false, 0), None);
        assert_eq!(record(&primary, "b", false, 1), Some(1));
    }

    #[test]
    fn server_that_becomes_writable_again_is_used() {
        let primary = Primary::default();
        assert_eq!(record(&primary, "a", false, 0), Some(0));
        assert_eq!(record(&primary, "a", true, 0), None);
        assert_eq!(record(&primary, "a", false, 1), Some(1));
    }
}
