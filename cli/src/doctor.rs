//! `doctor`: is everything in place for VPAs to work, and if not, what should be done?

mod components;
mod updater;
mod vpas;

use podfit_api::checkpoint::Checkpoint;
use podfit_api::vpa::Vpa;
use podfit_cluster::watch::Source;
use podfit_world::Kind;

use crate::connection::{Connection, Failure};
use crate::finding::{Check, Finding, Level};
use crate::horizontal::servable;
use crate::page::{Data, Page, count};
use crate::snapshot::{Options, Snapshot};

/// Checks the installation, the VPAs and the horizontal autoscalers, and exits with 1 on a fault
#[derive(clap::Args)]
pub struct Args {
    /// Print the findings for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Data>,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let mut findings = examine(connection).await?;
    findings.extend(servable::findings(connection).await);
    match args.output {
        Some(format) => page.data(format, &serde_json::json!({ "findings": findings }))?,
        None => page.table("", &findings.iter().flat_map(Finding::rows).collect::<Vec<_>>()),
    }
    let faults = findings.iter().filter(|finding| finding.level == Level::Fault).count();
    anyhow::ensure!(faults == 0, "found {}", count(faults, "fault"));
    Ok(())
}

async fn examine(connection: &Connection) -> anyhow::Result<Vec<Finding>> {
    let mut snapshot = match Snapshot::take(connection, Options::default(), |_, _| {}).await {
        Ok(snapshot) => snapshot,
        Err(error) => match error.downcast::<Failure>()? {
            failure @ Failure { code: Some(404), .. } => return Ok(vec![crds(Err(failure))]),
            failure => return Err(failure.into()),
        },
    };
    let namespaces = snapshot.add(connection, Kind::Namespace).await;
    snapshot.gaps.extend(namespaces.err());
    // No checkpoint has this name, so the list shows only whether the kind is served.
    let none =
        Source { fields: Some("metadata.name=-".into()), ..Source::of::<Checkpoint>(connection.namespace.as_deref()) };
    let mut vpas: Vec<&Vpa> = snapshot.world.vpas().map(|vpa| &**vpa).collect();
    vpas.sort_by_key(|&vpa| (vpa.ns(), vpa.name()));

    let mut findings = vec![crds(connection.list(&none, |_| {}).await), components::metrics(&snapshot)];
    findings.extend(components::webhook(connection, &snapshot, &vpas).await);
    findings.extend(components::leaders(connection, snapshot.now).await);
    findings.push(updater::check(connection, &snapshot, &vpas).await);
    findings.extend(vpas::all(&snapshot, &vpas, &connection.whole_scope()));
    findings.extend(snapshot.gaps.iter().map(|failure| Check("rights").unknown(failure)));
    Ok(findings)
}

fn crds(listed: Result<(), Failure>) -> Finding {
    let check = Check("CRDs");
    match listed {
        Ok(()) => check.ok("VPAs and their checkpoints are served"),
        Err(Failure { code: Some(404), message }) => {
            let (fault, remedy) = message.split_once("; ").unwrap_or((&message, ""));
            check.finds(Level::Fault, fault, remedy)
        }
        Err(failure) => check.unknown(&failure),
    }
}
