//! What creates and deletes machines.

mod cluster_api;
mod external_grpc;

use anyhow::Result;
use podfit_node_groups::{Group, Removal};

pub use self::cluster_api::{ClusterApi, Discovery};
pub use self::external_grpc::ExternalGrpc;

pub trait Provider {
    /// A group that cannot be read is [`Group::broken`]. An error means that nothing is known, not that there is no group.
    async fn groups(&self) -> Result<Vec<Group>>;

    /// Sets a group's target. Returns false, and changes nothing, if the target is no longer `from`. A lower target may only
    /// take back orders that have no instance.
    async fn resize(&self, group: &str, from: u32, to: u32) -> Result<bool>;

    /// Deletes these instances and no others, and lowers the target by as many. An instance that is already going is skipped.
    async fn remove(&self, group: &str, removals: &[Removal]) -> Result<()>;

    /// Takes off whatever mark a removal that did not finish has left on the instance.
    async fn unmark(&self, _group: &str, _instance: &str) -> Result<()> {
        Ok(())
    }

    /// Called once, before the process ends.
    async fn close(&self) {}
}
