//! The lock's commands and scripts.

use std::time::Duration;

use redis::{Cmd, cmd};
use uuid::Uuid;

use super::discovery::find_hash_tag;

/// Renews the key if it has this attempt's token.
const EXTEND: &str = "return redis.call('PEXPIRE', KEYS[1], ARGV[2])";
const SET: &str = "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0";
const DELETE: &str = "return redis.call('DEL', KEYS[1])";

/// Raises the counter by at least 1, and to at least `ARGV[3]` and the server's time in
/// microseconds. The time keeps it rising after the counter has expired or was lost. Lua's numbers
/// are exact below 2^53, which that time reaches in the year 2255.
const RAISE_COUNTER: &str = "local time = redis.call('TIME') \
    local next = math.max((redis.call('GET', KEYS[2]) or 0) + 1, time[1] * 1e6 + time[2], ARGV[3] + 0) \
    redis.call('SET', KEYS[2], string.format('%.0f', next), 'EX', 86400) \
    return next";

/// The key, token and TTL of one attempt to acquire a lock.
pub struct LockAttempt {
    pub name: String,
    pub ttl: Duration,
    token: String,
}

impl LockAttempt {
    pub fn new(name: &str, ttl: Duration) -> Self {
        Self {
            name: name.to_owned(),
            ttl,
            token: Uuid::new_v4().to_string(),
        }
    }

    /// The key of the fencing counter. It starts with the lock's name, for ACLs that allow a
    /// prefix, and is in the same Cluster slot.
    fn build_counter_key(&self) -> String {
        let name = &self.name;
        match find_hash_tag(name) {
            Some(_) => format!("{name}:fencing"),
            None => format!("{name}:fencing:{{{name}}}"),
        }
    }

    /// Short enough to retry a renewal that times out before the key expires.
    pub fn get_renewal_interval(&self) -> Duration {
        self.ttl / 3
    }

    /// How long a grant is valid after its request was sent. The rest of the TTL is a margin for
    /// clock drift and for the holder to stop.
    pub fn get_validity(&self) -> Duration {
        self.ttl - self.ttl / 10
    }
}

/// A lock command. Its reply is 0 or nil unless the key had, or now has, this attempt's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Acquire,
    /// Like `Acquire`, but also succeeds if a request whose response was lost has set the token.
    Reacquire,
    Renew,
    Release,
    /// Replies with the new value of the fencing counter.
    RaiseCounter {
        minimum: u64,
    },
}

impl Request {
    /// The request to send if this one got no response.
    pub fn to_retry(self) -> Self {
        match self {
            Self::Acquire => Self::Reacquire,
            other => other,
        }
    }

    /// Scripts are sent whole: they are short, and some proxies refuse `SCRIPT LOAD`.
    pub fn build_command(self, attempt: &LockAttempt) -> Cmd {
        let LockAttempt { name, token, ttl } = attempt;
        let millis = ttl.as_millis() as u64;
        let (mut keys, mut minimum) = (vec![name.clone()], None);
        let (if_owner, otherwise) = match self {
            Self::Acquire => {
                return cmd("SET")
                    .arg(name)
                    .arg(token)
                    .arg("NX")
                    .arg("PX")
                    .arg(millis)
                    .clone();
            }
            Self::Reacquire => (EXTEND, SET),
            Self::Renew => (EXTEND, "return 0"),
            Self::Release => (DELETE, "return 0"),
            Self::RaiseCounter { minimum: value } => {
                keys.push(attempt.build_counter_key());
                minimum = Some(value);
                (RAISE_COUNTER, "return 0")
            }
        };
        // `pcall` makes a key of another type compare as unequal.
        let script = format!(
            "if redis.pcall('GET', KEYS[1]) == ARGV[1] then {if_owner} else {otherwise} end"
        );
        let mut command = cmd("EVAL");
        command.arg(script).arg(keys.len()).arg(keys);
        command.arg(token).arg(millis).arg(minimum);
        command
    }
}
