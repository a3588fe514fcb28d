//! Checks of each VPA against its surroundings.

use std::collections::BTreeSet;
use std::time::Duration;

use podfit_api::duration::elapsed;
use podfit_api::slim::{Owner, Pdb, Phase};
use podfit_api::vpa::{Gates, UpdateMode, Vpa, condition, validate};
use podfit_sizing::policy_conflicts;
use podfit_world::{NamespaceIndex, only_recommends};

use crate::finding::{Check, Finding, Level};
use crate::health::{Kind, Trouble};
use crate::page::count;
use crate::snapshot::Snapshot;
use crate::trials;

/// The first version that resizes pods in place by default.
const FIRST_RESIZING_MINOR: u32 = 33;
/// A VPA this old has been through several of a recommender's passes.
const FIRST_STATUS: Duration = Duration::from_secs(300);

/// What one check finds wrong with one VPA: how bad it is, what it is, and the remedy.
type Flaws = Vec<(Level, String, String)>;
type Test = fn(&Snapshot, &NamespaceIndex, &Vpa) -> Flaws;

pub fn all(snapshot: &Snapshot, vpas: &[&Vpa], scope: &str) -> Vec<Finding> {
    let in_place = match snapshot.kubernetes_minor {
        minor @ FIRST_RESIZING_MINOR.. => format!("Kubernetes 1.{minor} resizes pods in place"),
        minor => format!("Kubernetes 1.{minor} cannot resize pods in place, and no VPA asks for that"),
    };
    let checks: [(_, Test, _); 8] = [
        ("in place", resizes, in_place),
        ("VPAs", settings, format!("{} {scope}, none invalid", count(vpas.len(), "VPA"))),
        ("targets", target, "none is missing".into()),
        ("overlaps", overlaps, "no pod has two VPAs".into()),
        ("status", status, "no VPA has waited long for a recommender".into()),
        ("PDBs", budgets, "none blocks evictions for good".into()),
        ("health", health, "no pod under a VPA is crashing or unready".into()),
        ("trials", smaller_sizes, "none is under way, and no size has been rolled back".into()),
    ];
    let unreadable = snapshot.world.spaces().flat_map(|(_, space)| space.unreadable_vpas()).map(|(meta, cause)| {
        let message = format!("{}/{} cannot be read: {cause}", meta.namespace, meta.name);
        Check("VPAs").finds(Level::Fault, message, "correct that field")
    });
    let findings = checks.into_iter().flat_map(|(name, test, well)| {
        let flaws = vpas.iter().flat_map(|vpa| {
            test(snapshot, snapshot.world.space(vpa.ns()), vpa).into_iter().map(move |(level, flaw, remedy)| {
                Check(name).finds(level, format!("{}/{}: {flaw}", vpa.ns(), vpa.name()), remedy)
            })
        });
        Check(name).unless_any(flaws, well)
    });
    findings.chain(unreadable).collect()
}

fn resizes(snapshot: &Snapshot, _: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let running = snapshot.pods(vpa).into_iter().filter(|pod| pod.phase == Phase::Running);
    let mut silent =
        running.filter(|pod| pod.long_running().any(|it| it.running_since.is_some() && !it.reports_resources));
    let flaw = match silent.next() {
        _ if !vpa.mode().resizes() => return Vec::new(),
        _ if snapshot.kubernetes_minor < FIRST_RESIZING_MINOR => {
            format!("Kubernetes 1.{} cannot resize pods in place", snapshot.kubernetes_minor)
        }
        Some(pod) => format!("node {} cannot resize pods in place", pod.node.as_deref().unwrap_or_default()),
        None => return Vec::new(),
    };
    let level = if vpa.mode().evicts() { Level::Warning } else { Level::Fault };
    vec![(level, flaw, format!("upgrade to Kubernetes 1.{FIRST_RESIZING_MINOR} or later, or use updateMode Recreate"))]
}

fn settings(_: &Snapshot, space: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let found = validate(vpa, None, Gates::default());
    let remedy = format!("kubectl edit vpa {} -n {}", vpa.name(), vpa.ns());
    let errors = found.errors.into_iter().chain(policy_conflicts(space, vpa)).map(|error| (Level::Fault, error));
    let warnings = found.warnings.into_iter().map(|warning| (Level::Warning, warning));
    errors.chain(warnings).map(|(level, flaw)| (level, flaw, remedy.clone())).collect()
}

fn target(_: &Snapshot, space: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let Some(fault) = space.target_fault(vpa) else { return Vec::new() };
    let (flaw, remedy) = fault.split_once("; ").unwrap_or((&fault, "check that you may get the target's /scale"));
    // Pods that the target owns are sized even while its scale cannot be read.
    let owns_pods = !space.pods_of(&Owner::from(&vpa.spec.target_ref)).is_empty();
    vec![(if owns_pods { Level::Warning } else { Level::Fault }, flaw.into(), remedy.into())]
}

fn overlaps(_: &Snapshot, space: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let pods = space.pods_of(&Owner::from(&vpa.spec.target_ref));
    let winners = pods.iter().filter_map(|pod| space.vpa_for(pod)).map(|winner| winner.name());
    let winners: BTreeSet<_> = winners.filter(|winner| *winner != vpa.name()).collect();
    // A second VPA in mode Off is a normal way to try other settings, so it is only a warning.
    let level = if only_recommends(vpa) { Level::Warning } else { Level::Fault };
    winners
        .into_iter()
        .map(|name| (level, format!("the VPA {name} wins its pods"), "delete one of the two".into()))
        .collect()
}

fn status(snapshot: &Snapshot, _: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let age = vpa.metadata.creation_timestamp.as_ref().map(|made| elapsed(made.0, snapshot.now));
    let is_served = !vpa.recommendations().is_empty()
        || vpa.conditions().iter().any(|condition| condition.type_ == condition::RECOMMENDATION_PROVIDED);
    if is_served || age.is_none_or(|age| age < FIRST_STATUS) {
        return Vec::new();
    }
    let name = vpa.spec.recommenders.first().map_or("default", |recommender| &recommender.name);
    let remedy = format!("run podfit-recommender with --recommender-name={name} for this namespace, or read its log");
    vec![(Level::Fault, "no recommender has written its status".into(), remedy)]
}

/// A pod's trouble is a fault if podfit has changed its size, since that may be the cause.
fn health(snapshot: &Snapshot, _: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let mut troubles = Trouble::all(vpa, &snapshot.pods(vpa), snapshot.now);
    troubles.retain(|trouble| trouble.kind != Kind::Starting);
    let level = if troubles.iter().any(|trouble| trouble.was_resized) { Level::Fault } else { Level::Warning };
    let mut flaws = Flaws::new();
    if let Some((first, others)) = troubles.split_first() {
        let more =
            if others.is_empty() { String::new() } else { format!(" (and {} more)", count(others.len(), "pod")) };
        flaws.push((
            level,
            format!("{}{more}", first.message),
            first.hint.clone().unwrap_or_else(|| explain_command(vpa)),
        ));
    }
    flaws
}

/// A trial is no flaw, but it is listed, since it is the first suspect if a workload has just become slow.
fn smaller_sizes(snapshot: &Snapshot, _: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let trials = trials::under_way(vpa, snapshot.now).into_iter();
    let mut flaws: Flaws = trials.map(|trial| (Level::Ok, format!("on trial: {trial}"), String::new())).collect();
    if let Some(rollback) = vpa.holds(condition::ROLLED_BACK) {
        let remedy = trials::starved_start(vpa).unwrap_or_else(|| explain_command(vpa));
        flaws.push((Level::Warning, format!("rolled back: {}", rollback.message), remedy));
    }
    flaws
}

fn explain_command(vpa: &Vpa) -> String {
    format!("run `kubectl podfit explain {} -n {}`", vpa.name(), vpa.ns())
}

fn budgets(snapshot: &Snapshot, space: &NamespaceIndex, vpa: &Vpa) -> Flaws {
    let level = match vpa.mode() {
        UpdateMode::Recreate => Level::Fault,
        // It evicts only when a resize fails.
        UpdateMode::InPlaceOrRecreate => Level::Warning,
        _ => return Vec::new(),
    };
    let flaws = snapshot.pods(vpa).into_iter().filter_map(|pod| {
        match space.pdbs().filter(|pdb| pdb.covers(&pod.meta.labels)).collect::<Vec<&Pdb>>()[..] {
            [Pdb { meta, status, .. }] if (1..=status.desired_healthy).contains(&status.expected_pods) => Some((
                format!(
                    "the PDB {} wants all of {} up, so none can be evicted",
                    meta.name,
                    count(status.expected_pods as usize, "pod")
                ),
                "set its maxUnavailable to 1, add a replica, or use updateMode InPlace",
            )),
            [first, second, ..] => Some((
                format!(
                    "the PDBs {} and {} cover the same pod, so it cannot be evicted",
                    first.meta.name, second.meta.name
                ),
                "delete one, or narrow its selector",
            )),
            _ => None,
        }
    });
    flaws.collect::<BTreeSet<_>>().into_iter().map(|(flaw, remedy)| (level, flaw, remedy.into())).collect()
}
