//! Where histories come from: files, or a workload in Prometheus.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use podfit_api::ByResource;
use podfit_backfill::{Backfill, Target, name_pattern};
use podfit_model::UnixTime;

use super::{Args, Point, Series};
use crate::input;

/// What kubectl calls each kind.
const KINDS: [(&str, &[&str]); 8] = [
    ("Deployment", &["deployment", "deploy"]),
    ("StatefulSet", &["statefulset", "sts"]),
    ("DaemonSet", &["daemonset", "ds"]),
    ("ReplicaSet", &["replicaset", "rs"]),
    ("ReplicationController", &["replicationcontroller", "rc"]),
    ("CronJob", &["cronjob", "cj"]),
    ("Job", &["job"]),
    ("Pod", &["pod", "po"]),
];

pub async fn read(args: &Args, namespace: &str) -> anyhow::Result<Vec<Series>> {
    let Some(address) = &args.prometheus else {
        ensure!(args.files.memory_file.is_none() || args.inputs.len() == 1, "--memory-file goes with one file of CPU");
        return args.inputs.iter().map(|name| from_file(name, &args.files)).collect();
    };
    let backfill = Backfill::new(address, args.backfill.clone(), Box::new(|_, _| {}))?;
    let mut all = Vec::new();
    for workload in &args.inputs {
        let target =
            Target { namespace: namespace.into(), pattern: pattern(workload)?, selector: args.selector.clone() };
        let mut found = from_prometheus(&backfill, &target).await?;
        found.retain(|series| args.container.as_ref().is_none_or(|wanted| *wanted == series.name));
        ensure!(
            !found.is_empty(),
            "Prometheus has no usage of {workload} in the namespace {namespace}; check both, --container, and the names of \
             the metrics and labels in --help"
        );
        all.extend(found.into_iter().map(|series| Series { name: format!("{workload} {}", series.name), ..series }));
    }
    Ok(all)
}

fn from_file(name: &str, flags: &input::UsageFlags) -> anyhow::Result<Series> {
    let point =
        |(at, [cores, memory]): (UnixTime, [f64; 2])| Point { at, usage: ByResource { cpu: cores * 1000.0, memory } };
    Ok(Series { name: name.into(), points: input::read_usage(name, flags)?.into_iter().map(point).collect() })
}

/// A series for each container. All its pods get one request, so each point is that of the busiest.
async fn from_prometheus(backfill: &Backfill, target: &Target) -> anyhow::Result<Vec<Series>> {
    let now = jiff::Timestamp::now().as_second();
    let start = backfill.start(now, now).context("--history-length is shorter than --history-resolution")?;
    let mut peaks = BTreeMap::<String, BTreeMap<UnixTime, ByResource<Option<i64>>>>::new();
    let note = |container: &str, _: &str, sample: podfit_model::Sample| {
        let peak = peaks.entry(container.into()).or_default().entry(sample.at).or_default();
        *peak = ByResource::from_fn(|resource| peak[resource].max(sample.usage[resource]));
    };
    backfill.read(target, (start, now), note).await?;

    let point = |(at, usage): (UnixTime, ByResource<Option<i64>>)| {
        Some(Point { at, usage: ByResource { cpu: usage.cpu? as f64, memory: usage.memory? as f64 } })
    };
    let series =
        peaks.into_iter().map(|(name, peaks)| Series { name, points: peaks.into_iter().filter_map(point).collect() });
    Ok(series.filter(|series| !series.points.is_empty()).collect())
}

/// The pods' names for `deployment/web`, `deploy/web`, `deployments.apps/web` or just `web`.
fn pattern(workload: &str) -> anyhow::Result<String> {
    let (kind, name) = workload.split_once('/').unwrap_or(("deployment", workload));
    let kind = kind.split('.').next().unwrap_or(kind).to_lowercase();
    let is_it = |alias: &&str| kind == *alias || kind.strip_suffix('s') == Some(alias);
    match KINDS.iter().find(|(_, aliases)| aliases.iter().any(is_it)) {
        Some((kind, _)) => Ok(name_pattern(kind, name)),
        None => bail!(
            "{workload} is of no built-in kind; write KIND/NAME with one of {}",
            KINDS.map(|(_, names)| names[0]).join(", ")
        ),
    }
}
