//! `distlock forget`.

use clap::Args;
use kube::{Api, ResourceExt, api::PostParams};

use super::{Cluster, Failure, OPERATOR_PATIENCE, exit, say, values::once_id};
use crate::{
    api::{KeepAlive, LockClaim, LockClaimSpec, LockName, annotation},
    client::{Obstacle, claim::fresh_name, lookup},
    transport,
};

#[derive(Args)]
#[command(after_help = "Example:\n  distlock forget migrate v42")]
pub struct Forget {
    /// The first lock that was given to `run`. If it is in another namespace, you need the rights of
    /// distlock-contender there
    #[arg(value_name = "LOCK")]
    lock: LockName,

    /// The ID that was given to `run --once`
    #[arg(value_parser = once_id)]
    id: String,
}

impl Forget {
    pub(super) async fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let Self { lock: LockName { namespace, name: lock, id: lock_id }, id } = self;
        if lock_id.is_some() {
            let message = format!("a lock with an ID keeps no record of --once; name the lock {lock:?} without an ID");
            return Err(Failure::new(exit::USAGE, message));
        }
        let client = cluster.connect().await?;
        let namespace = namespace.unwrap_or_else(|| cluster.namespace(&client));
        let locks = Api::namespaced(client.clone(), &namespace);
        let completed = lookup::get(&locks, &lock).await?.status.unwrap_or_default().completed;
        let Some(done) = completed.iter().find(|done| done.id == id) else {
            let way_out = format!(
                "`{}` lists the IDs that it has recorded",
                cluster.hints(&namespace).distlock(&format!("status {lock}"))
            );
            return Err(Failure::new(exit::NO_SUCH_LOCK, format!("{lock:?} has no record of {id:?}; {way_out}")));
        };

        // The request is a claim, because a contender may write nothing else. It names the record by its token, so that
        // one which is read late cannot drop the record of a later success.
        let spec = LockClaimSpec { lock: lock.clone(), keep_alive: KeepAlive::Heartbeat, ..Default::default() };
        let mut request = LockClaim::new(&fresh_name(&lock), spec);
        request.annotations_mut().insert(annotation::FORGET.into(), done.fencing_token.to_string());
        transport::call(Api::namespaced(client, &namespace).create(&PostParams::default(), &request)).await?;
        if lookup::until(&locks, &lock, OPERATOR_PATIENCE, |ledger| !ledger.completed.contains(done)).await.is_none() {
            let message = format!("{}. It will forget {id:?} when it is back", Obstacle::Operator);
            return Err(Failure::new(exit::UNAVAILABLE, message));
        }
        say(format!("{lock:?} has forgotten {id:?}, which can now run again"));
        Ok(0)
    }
}
