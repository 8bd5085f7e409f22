//! The shares that the nodes have claimed, by which a backlog is divided among them.

use super::{StoredJob, run_query};
use crate::Error;
use crate::cluster::InstanceId;
use crate::model::Share;

pub(super) type NodeShares = Vec<(InstanceId, Share)>;

/// Sets the `shares` of `jobs`, which are in one database.
pub(super) async fn load_shares(jobs: &mut [StoredJob]) -> Result<(), Error> {
    let Some(database) = jobs.first().map(|job| job.database.clone()) else {
        return Ok(());
    };
    let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
    let snapshot = run_query("read the claims", database.get_claims().read_snapshot(&ids)).await?;
    let labels = run_query("read the nodes", database.get_inspector().read_labels()).await?;
    for job in jobs {
        let claims = snapshot.claims.get(&job.id).into_iter().flatten();
        let shares = claims.filter(|(node, _)| snapshot.has_lease(**node));
        job.shares = shares
            .filter_map(|(node, claim)| Some((labels.get(node)?.instance, claim.share.clone()?)))
            .collect();
    }
    Ok(())
}
