//! Computes from the servers' responses whether a lock is held, and its deadline. No I/O.

use tokio::time::Instant;

use super::Error;

pub fn get_majority(server_count: usize) -> usize {
    server_count / 2 + 1
}

/// The latest response of one server.
#[derive(Clone, Debug)]
pub enum Vote {
    Pending,
    /// The key has this attempt's token at least until this instant.
    Granted(Instant),
    Denied,
    Failed(String),
}

#[derive(Debug)]
pub struct Quorum {
    votes: Vec<Vote>,
    /// Set once a majority has granted the lock. It never changes after it has passed.
    deadline: Option<Instant>,
}

impl Quorum {
    pub fn new(server_count: usize) -> Self {
        Self {
            votes: vec![Vote::Pending; server_count],
            deadline: None,
        }
    }

    pub fn get_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn is_lost(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub fn record_vote(&mut self, server: usize, vote: Vote, now: Instant) {
        // A failed renewal does not shorten the previous grant.
        let is_failed_renewal = matches!(
            (&self.votes[server], &vote),
            (Vote::Granted(_), Vote::Failed(_))
        );
        if is_failed_renewal || self.is_lost(now) {
            return;
        }
        self.votes[server] = vote;
        let mut expiries = Vec::new();
        for vote in &self.votes {
            if let Vote::Granted(expiry) = vote {
                expiries.push(*expiry);
            }
        }
        expiries.sort_unstable_by(|a, b| b.cmp(a));
        let majority_expiry = expiries.get(get_majority(self.votes.len()) - 1).copied();
        self.deadline = majority_expiry.or(self.deadline.and(Some(now)));
    }

    /// Whether the lock was acquired, or `None` while that depends on pending votes.
    pub fn get_result(&self, now: Instant) -> Option<Result<bool, Error>> {
        if self.is_lost(now) {
            let cause = "the lock was lost as soon as it was granted; try a longer ttl";
            return Some(Err(Error::Unavailable(cause.to_owned())));
        }
        if self.deadline.is_some() {
            return Some(Ok(true));
        }
        let (mut denial_count, mut failures) = (0, Vec::new());
        for vote in &self.votes {
            match vote {
                Vote::Denied => denial_count += 1,
                Vote::Failed(cause) => failures.push(cause.as_str()),
                Vote::Pending | Vote::Granted(_) => {}
            }
        }
        let tolerated_count = self.votes.len() - get_majority(self.votes.len());
        if failures.len() > tolerated_count {
            return Some(Err(Error::Unavailable(failures.join("; "))));
        }
        (denial_count + failures.len() > tolerated_count).then_some(Ok(false))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn build_quorum(votes: impl IntoIterator<Item = Vote>, now: Instant) -> Quorum {
        let mut quorum = Quorum::new(3);
        for (server, vote) in votes.into_iter().enumerate() {
            quorum.record_vote(server, vote, now);
        }
        quorum
    }

    #[test]
    fn result_is_known_once_pending_votes_cannot_change_it() {
        let now = Instant::now();
        let granted = || Vote::Granted(now + SECOND);
        let failed = || Vote::Failed("down".to_owned());
        let get_result =
            |votes: [Vote; 2]| build_quorum(votes, now).get_result(now).map(Result::ok);
        assert_eq!(get_result([granted(), granted()]), Some(Some(true)));
        assert_eq!(get_result([granted(), Vote::Denied]), None);
        assert_eq!(get_result([granted(), failed()]), None);
        assert_eq!(get_result([Vote::Denied, failed()]), Some(Some(false)));
        assert_eq!(get_result([failed(), failed()]), Some(None));
        assert_eq!(
            get_result([granted(), Vote::Granted(now)]),
            Some(None),
            "granted too late"
        );
    }

    #[test]
    fn lock_expires_with_majority_of_keys() {
        let now = Instant::now();
        let mut quorum = build_quorum([3, 1, 2].map(|n| Vote::Granted(now + n * SECOND)), now);
        assert_eq!(quorum.get_deadline(), Some(now + 2 * SECOND));
        quorum.record_vote(0, Vote::Failed("down".to_owned()), now);
        assert_eq!(quorum.get_deadline(), Some(now + 2 * SECOND));
        quorum.record_vote(0, Vote::Denied, now);
        assert_eq!(quorum.get_deadline(), Some(now + SECOND));
        quorum.record_vote(1, Vote::Denied, now);
        assert!(quorum.is_lost(now));
    }

    #[test]
    fn late_renewal_does_not_restore_lost_lock() {
        let now = Instant::now();
        let mut quorum = build_quorum(vec![Vote::Granted(now + SECOND); 3], now);
        for server in 0..3 {
            quorum.record_vote(server, Vote::Granted(now + 9 * SECOND), now + SECOND);
        }
        assert!(quorum.is_lost(now + SECOND));
    }
}
