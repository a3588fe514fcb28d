//! `doctor`: is everything in place for VPAs to work, and if not, what is the cure?

mod components;
mod vpas;

use podfit_api::checkpoint::Checkpoint;
use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_cluster::watch::Source;
use podfit_world::Kind;
use serde::Serialize;

use crate::connection::{Connection, Failure};
use crate::page::{self, Cell, Data, Page, count};
use crate::snapshot::Snapshot;

/// Checks the installation and the VPAs, and exits with 1 on a fault
#[derive(clap::Args)]
pub struct Args {
    /// Print the findings for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Data>,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    cure: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// The user may not read what the check needs.
    Unknown,
    Warning,
    Fault,
}

/// A check, by its name.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn finds(self, level: Level, message: impl Into<String>, cure: impl Into<String>) -> Finding {
        Finding { check: self.0, level, message: message.into(), cure: cure.into() }
    }

    fn ok(self, message: impl Into<String>) -> Finding {
        self.finds(Level::Ok, message, "")
    }

    fn unknown(self, failure: &Failure) -> Finding {
        self.finds(Level::Unknown, &failure.message, "")
    }

    /// The findings, or one that says that all is well.
    fn unless_any(self, findings: impl IntoIterator<Item = Finding>, well: impl Into<String>) -> Vec<Finding> {
        let findings: Vec<_> = findings.into_iter().collect();
        if findings.is_empty() { vec![self.ok(well)] } else { findings }
    }
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let findings = examine(connection).await?;
    match args.output {
        Some(format) => page.data(format, &serde_json::json!({ "findings": findings }))?,
        None => page.table("", &findings.iter().flat_map(rows).collect::<Vec<_>>()),
    }
    let faults = findings.iter().filter(|finding| finding.level == Level::Fault).count();
    anyhow::ensure!(faults == 0, "found {}", count(faults, "fault"));
    Ok(())
}

async fn examine(connection: &Connection) -> Result<Vec<Finding>, Failure> {
    let mut snapshot = match Snapshot::take(connection, |_, _| {}).await {
        Err(failure) if failure.code == Some(404) => return Ok(vec![crds(Err(failure))]),
        snapshot => snapshot?,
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
    findings.extend(vpas::all(&snapshot, &vpas, &connection.whole_scope()));
    findings.extend(snapshot.gaps.iter().map(|failure| Check("rights").unknown(failure)));
    Ok(findings)
}

fn crds(listed: Result<(), Failure>) -> Finding {
    let check = Check("CRDs");
    match listed {
        Ok(()) => check.ok("VPAs and their checkpoints are served"),
        Err(Failure { code: Some(404), message }) => {
            let (fault, cure) = message.split_once("; ").unwrap_or((&message, ""));
            check.finds(Level::Fault, fault, cure)
        }
        Err(failure) => check.unknown(&failure),
    }
}

/// Whether a VPA changes pods, and so needs the webhook.
fn acts(vpa: &Vpa) -> bool {
    vpa.mode() != UpdateMode::Off || vpa.has_boost()
}

fn rows(finding: &Finding) -> Vec<Vec<Cell>> {
    let level = match finding.level {
        Level::Ok => Cell(page::GOOD, "ok".into()),
        Level::Unknown => Cell(page::PLAIN, "unknown".into()),
        Level::Warning => Cell(page::NOTABLE, "warning".into()),
        Level::Fault => Cell(page::BAD, "FAULT".into()),
    };
    let mut rows = vec![vec![level, finding.check.into(), Cell::from(&finding.message)]];
    if !finding.cure.is_empty() {
        rows.push(vec![Cell::default(), Cell::default(), format!("cure: {}", finding.cure).into()]);
    }
    rows
}
