//! Whether an updater runs. One that has never started has no Lease to go stale, so this looks for any sign of one.

use podfit_api::annotations::UPDATER_FLAGS;
use podfit_api::vpa::Vpa;

use super::components::{UPDATER_LEASE, holder};
use crate::connection::Connection;
use crate::finding::{Check, Finding, Level};
use crate::page::count;
use crate::snapshot::{Snapshot, lease};
use crate::updater::{Inactive, Installed, needs_updater};

pub async fn check(connection: &Connection, snapshot: &Snapshot, vpas: &[&Vpa]) -> Finding {
    let check = Check("updater");
    let waiting: Vec<_> = vpas.iter().filter(|vpa| needs_updater(vpa)).collect();
    let installed = Installed::list(connection, None).await;
    let deployments = installed.as_deref().unwrap_or_default();
    if let Some(stopped) = deployments.first()
        && deployments.iter().all(|deployment| !deployment.is_ready)
    {
        let remedy = "see why with `kubectl describe` on that Deployment and its pods";
        return check.finds(Level::Fault, Inactive::NotReady(&stopped.name).to_string(), remedy);
    }
    if let Some((vpa, inactive)) = waiting.iter().find_map(|vpa| Some((vpa, snapshot.updaters.inactive(vpa)?))) {
        let message = format!("{}/{}: {inactive}, so its running pods are not changed", vpa.ns(), vpa.name());
        return check.finds(Level::Warning, message, "change updater.extraArgs in the chart");
    }
    if let Some(running) = deployments.iter().find(|deployment| deployment.is_ready) {
        return check.ok(format!("{} is running", running.name));
    }
    if waiting.is_empty() {
        return check.ok("no VPA here needs one");
    }

    let lease = lease(connection, UPDATER_LEASE).await;
    if lease.iter().flatten().any(|lease| holder(lease, snapshot.now).is_some()) {
        return check.ok("it holds its Lease");
    }
    // The annotation stays when the updater goes, so this shows only that it did start.
    if waiting.iter().any(|vpa| vpa.annotation(UPDATER_FLAGS).is_some()) {
        return check.finds(
            Level::Unknown,
            "one has seen these VPAs, but no Deployment or Lease shows that it still runs",
            "",
        );
    }
    if let Some(failure) = installed.as_ref().err().or(lease.as_ref().err()) {
        return check.unknown(failure);
    }
    check.finds(
        Level::Fault,
        format!("no updater has started, so the running pods of {} are not changed", count(waiting.len(), "VPA")),
        "install the chart with updater.enabled=true, or run podfit-updater",
    )
}
