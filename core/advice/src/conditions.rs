//! The recommender's conditions. A message holds no figure that drifts, since each change to one is a write.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::slim::Phase;
use podfit_api::vpa::condition::*;
use podfit_api::vpa::{Condition, ContainerRecommendation};
use podfit_api::{Resource, duration};
use podfit_model::{Cause, UnixTime};

use crate::record::{BackfillState, Record};
use crate::view::VpaView;

/// The types that the recommender writes or removes. The last two are upstream's, and are never true of podfit.
pub const OWNED: &[&str] = &[
    RECOMMENDATION_PROVIDED,
    NO_PODS_MATCHED,
    CONFIG_UNSUPPORTED,
    LOW_CONFIDENCE,
    OVERLAPPING,
    OUT_OF_MEMORY,
    HISTORY_PENDING,
    CHECKPOINT_UNREADABLE,
    CACHE_STALE,
    SCALED_HORIZONTALLY,
    ADAPTIVE,
    "ConfigDeprecated",
    "FetchingHistory",
];

/// Why the adaptive model does not apply: a condition's reason, and the same in words.
pub type Obstacle = (&'static str, &'static str);

/// The conditions that do not depend on the choice of model.
pub fn general(
    view: &VpaView,
    record: &Record,
    entries: &[ContainerRecommendation],
    outage: Option<&str>,
    now: UnixTime,
) -> Vec<Condition> {
    let no_pods = view.pods.iter().all(|pod| pod.phase == Phase::Pending).then(|| {
        let target = &view.vpa.spec.target_ref;
        Condition::new(
            NO_PODS_MATCHED,
            true,
            NO_PODS_MATCHED,
            format!("{} {} has no running pod.", target.kind, target.name),
        )
    });
    let faults: Vec<_> = view.fault.iter().chain(&view.tuning.errors).cloned().collect();
    let unsupported = (!faults.is_empty()).then(|| Condition::new(CONFIG_UNSUPPORTED, true, "", faults.join("; ")));
    let overlapping = view.rival.map(|rival| {
        let message =
            format!("The VPA {rival} covers the same pods and takes precedence, so this one is not applied to them.");
        Condition::new(OVERLAPPING, true, "AnotherVpaWins", message)
    });
    let pending = match &record.past {
        BackfillState::Failing(cause) => {
            let message = format!("No target is lowered until earlier usage has been read from Prometheus: {cause}");
            Some(Condition::new(HISTORY_PENDING, true, "PrometheusFailed", message))
        }
        BackfillState::Awaited | BackfillState::Settled => None,
    };
    let stale = view.stale.as_ref().map(|cause| {
        Condition::new(CACHE_STALE, true, "WatchFailing", format!("No target is lowered, because {cause}"))
    });
    let provided = match (entries, &no_pods) {
        ([], Some(no_pods)) => Condition::new(RECOMMENDATION_PROVIDED, false, NO_PODS_MATCHED, &no_pods.message),
        ([], None) => {
            let (reason, message) = why_nothing(view, record, outage);
            Condition::new(RECOMMENDATION_PROVIDED, false, reason, message)
        }
        _ => Condition::new(RECOMMENDATION_PROVIDED, true, "", ""),
    };
    let of_entries = [low_confidence(view, record, entries), out_of_memory(view, record, entries, now)];
    [Some(provided), no_pods, unsupported, overlapping, pending, stale, unreadable(record)]
        .into_iter()
        .chain(of_entries)
        .flatten()
        .collect()
}

fn unreadable(record: &Record) -> Option<Condition> {
    let (name, cause) = record.containers.iter().find_map(|it| Some((&it.name, it.unreadable.as_ref()?)))?;
    let message = format!(
        "The checkpoint of {name} cannot be read in full: {cause}. What can be read is used, and the checkpoint is left as \
         it is. Run the release that wrote it, or delete it."
    );
    Some(Condition::new(CHECKPOINT_UNREADABLE, true, "NotOverwritten", message))
}

fn why_nothing(view: &VpaView, record: &Record, outage: Option<&str>) -> (&'static str, String) {
    let is_sized = |name: &&str| Resource::ALL.iter().any(|resource| view.vpa.policy(name).controls(*resource));
    if !view.containers(record).iter().any(is_sized) {
        ("NothingControlled", "The resource policy leaves every container alone.".into())
    } else if record.past == BackfillState::Awaited {
        ("FetchingHistory", "Earlier usage is being read from Prometheus.".into())
    } else if let Some(cause) = outage {
        ("MetricsUnavailable", format!("Usage cannot be read; check that `kubectl top pods` works: {cause}"))
    } else {
        ("NoSamples", "The metrics API has reported no usage for these pods yet.".into())
    }
}

fn low_confidence(view: &VpaView, record: &Record, entries: &[ContainerRecommendation]) -> Option<Condition> {
    let interval = view.flags.confidence_interval_memory.max(view.flags.confidence_interval_cpu);
    let is_new = |name: &&str| {
        let settings = view.flags.settings();
        record.get(name).is_none_or(|history| Resource::ALL.iter().any(|r| history.confidence(*r, &settings) < 1.0))
    };
    let names: Vec<_> = entries.iter().map(|entry| entry.container_name.as_str()).filter(is_new).collect();
    let length = duration::readable(interval.max(Duration::from_secs(1)));
    let message = format!("There is under {length} of usage history for {}.", names.join(", "));
    (!names.is_empty()).then(|| Condition::new(LOW_CONFIDENCE, true, "ShortHistory", message))
}

/// Says what each OOM floor is, or why no recommendation can cure the kill.
fn out_of_memory(
    view: &VpaView,
    record: &Record,
    entries: &[ContainerRecommendation],
    now: UnixTime,
) -> Option<Condition> {
    let size = |bytes| Resource::Memory.readable(Resource::Memory.amount(bytes));
    let explain = |entry: &ContainerRecommendation| {
        let name = &entry.container_name;
        let settings = view.flags.settings_for(view.vpa, &view.tuning, name);
        let floor = record.get(name)?.oom_floor(now, &settings)?;
        let target = Resource::Memory.whole(entry.target.get(Resource::Memory)?);
        // Only the day is given, so that a crash loop does not rewrite the status with every kill.
        let until = Timestamp::from_second(floor.expires(&settings)).ok()?.strftime("%F");
        let killed = match floor.kill.cause {
            Cause::Limit { limit, .. } | Cause::FixedLimit { limit } => format!("at its limit of {}", size(limit)),
            Cause::Node { .. } => "when its node ran out of memory".into(),
        };
        let (reason, outcome) = if let Cause::FixedLimit { .. } = floor.kill.cause {
            ("LimitIsFixed", "RequestsOnly leaves that limit alone: raise it in the pod template".into())
        } else if target < floor.request {
            (
                "KilledAtCap",
                format!("it needs {}, and maxAllowed caps it at {}: raise that cap", size(floor.request), size(target)),
            )
        } else {
            ("FloorRaised", format!("its memory request stays at or above {} until {until}", size(floor.request)))
        };
        Some((reason, format!("Container {name} was killed {killed}; {outcome}.")))
    };
    let (reasons, messages): (Vec<_>, Vec<_>) = entries.iter().filter_map(explain).unzip();
    let reason = reasons.iter().find(|reason| **reason != "FloorRaised").or(reasons.first())?;
    Some(Condition::new(OUT_OF_MEMORY, true, *reason, messages.join(" ")))
}

/// For a VPA that asks for the adaptive model: whether each container with a recommendation gets it.
pub fn adaptive(containers: &[(&str, Option<Obstacle>)]) -> Option<Condition> {
    let held_back: Vec<_> = containers.iter().filter_map(|(name, obstacle)| Some((name, (*obstacle)?))).collect();
    let Some((_, (reason, _))) = held_back.first() else {
        return containers.first().map(|_| Condition::new(ADAPTIVE, true, "FollowingLoad", "Requests follow load."));
    };
    let sentences =
        held_back.iter().map(|(name, (_, why))| format!("The histogram model applies to {name}, since {why}."));
    Some(Condition::new(ADAPTIVE, held_back.len() < containers.len(), *reason, sentences.collect::<Vec<_>>().join(" ")))
}
