//! What a node publishes about the rows that it may run, and what it owns given the other claims.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::ShardPosition;
use crate::model::{Division, Load, Phase, Share, Unit};

/// One node's published claim on one job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// A hash of the key, `ordered_by`, job kind and hash version, which define the units.
    pub fingerprint: u64,
    /// False once the node is stopping.
    #[serde(rename = "active")]
    pub is_active: bool,
    pub share: Option<Share>,
    /// Units outside the share that are running, or whose outcome has not committed. Sorted.
    #[serde(rename = "carried")]
    pub in_flight_units: Vec<Unit>,
    /// The latest closing phase of a round in which this node had no row in flight.
    #[serde(rename = "quiet")]
    pub drained_phase: Phase,
    /// Set if the job's row is that of a shard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<ShardPosition>,
    #[serde(default, skip_serializing_if = "Load::is_idle")]
    pub load: Load,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Division>,
}

impl Claim {
    /// The empty claim that a node joins with.
    pub fn new(fingerprint: u64) -> Self {
        Self {
            fingerprint,
            is_active: true,
            share: None,
            in_flight_units: Vec::new(),
            drained_phase: Phase::default(),
            position: None,
            load: Load::Idle,
            proposal: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.share.is_none() && self.in_flight_units.is_empty()
    }
}

/// The units that this node may start. The default is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct OwnedUnits {
    /// A unit must be in all of these: the share last granted, and each target share since.
    own_shares: Vec<Share>,
    excluded_shares: Vec<Share>,
    excluded_units: FxHashSet<Unit>,
}

impl OwnedUnits {
    /// The units that `own` contains and none of `others` does.
    pub fn from_claims<'a>(own: &Claim, others: impl IntoIterator<Item = &'a Claim>) -> Self {
        let Some(share) = &own.share else {
            return Self::default();
        };
        let mut owned = Self {
            own_shares: vec![share.clone()],
            ..Self::default()
        };
        for other in others {
            // Units of another fingerprint cannot be compared, so that claim excludes every unit.
            if other.fingerprint != own.fingerprint && !other.is_empty() {
                return Self::default();
            }
            let overlapping = other.share.clone().filter(|other| other.may_overlap(share));
            owned.excluded_shares.extend(overlapping);
            let in_flight = other.in_flight_units.iter();
            let in_share = in_flight.filter(|unit| share.contains_unit(**unit));
            owned.excluded_units.extend(in_share);
        }
        owned
    }

    pub fn intersect_share(&self, share: Option<&Share>) -> Self {
        match share {
            // Reads apply only the latest share's bounds.
            Some(share) if !self.is_empty() && !self.has_bounds() => {
                let mut owned = self.clone();
                owned.own_shares.push(share.clone());
                owned
            }
            _ => Self::default(),
        }
    }

    pub fn contains_unit(&self, unit: Unit) -> bool {
        let has_unit = |share: &Share| share.contains_unit(unit);
        !self.is_empty()
            && self.own_shares.iter().all(has_unit)
            && !self.excluded_shares.iter().any(has_unit)
            && !self.excluded_units.contains(&unit)
    }

    pub fn is_empty(&self) -> bool {
        self.own_shares.is_empty()
    }

    pub fn has_bounds(&self) -> bool {
        self.own_shares.iter().any(|share| share.bounds.is_some())
    }

    /// Whether this is all of `share`, except for units that are in flight on other nodes.
    pub fn equals_share(&self, share: &Share) -> bool {
        self.excluded_shares.is_empty() && self.own_shares == std::slice::from_ref(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claim_keeps_its_stored_json() {
        let json = r#"{"fingerprint":7,"active":true,"share":{"spread":"hash","count":3,"slots":{"start":1,"end":2}},"carried":[5],"quiet":4}"#;
        let claim: Claim = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&claim).unwrap(), json);
    }
}
