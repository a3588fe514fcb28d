//! The annotations and labels that podfit reads and writes, and the settings that users put on a VPA with them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::resource_list::ResourceList;
use crate::{Amount, ByResource, Resource, Windows, duration};

pub const PREFIX: &str = "podfit.io/";

/// On a pod: what each container asked for before it was first sized, as JSON by container name.
pub const ORIGINAL_RESOURCES: &str = "podfit.io/original-resources";
/// On a pod: a memory increase that may not have reached the pod's cgroup. See [`crate::slim::UnverifiedResize`].
pub const UNVERIFIED_RESIZE: &str = "podfit.io/unverified-resize";
/// On a pod: a resize that was turned down. See [`crate::slim::RefusedResize`].
pub const REFUSED_RESIZE: &str = "podfit.io/refused-resize";
/// On a pod: how its containers stood at the last resize that could harm them. See [`crate::slim::LastResize`].
pub const LAST_RESIZE: &str = "podfit.io/last-resize";
/// On a pod: the size that each container had at its last OOM kill, if it has been resized since.
pub const KILL_SIZES: &str = "podfit.io/kill-sizes";
/// On a pod, as upstream: what the webhook changed.
pub const VPA_UPDATES: &str = "vpaUpdates";
/// On a pod, as upstream: the containers that the webhook saw, joined by `, `.
pub const OBSERVED_CONTAINERS: &str = "vpaObservedContainers";
/// On a pod, as upstream: `true` once it has been resized.
pub const IN_PLACE_UPDATED: &str = "vpaInPlaceUpdated";
/// On a pod, as upstream, followed by a container's name: its resources before a start-up boost.
pub const BOOST_PREFIX: &str = "vpaCpuStartupBoost/";
/// On a VPA: what the updater must remember across a restart.
pub const UPDATER_STATE: &str = "podfit.io/updater-state";
/// On a VPA: the sizes that are known to work, that are on trial, and that failed.
pub const KNOWN_SIZES: &str = "podfit.io/known-sizes";
/// On a VPA: those of the updater's flags that bear on its plans, so that the plugin can foresee them.
pub const UPDATER_FLAGS: &str = "podfit.io/updater-flags";
/// On a VPA: see [`crate::need::Need`].
pub const NEEDS_ROOM: &str = "podfit.io/needs-room";
/// On a VPA: see [`crate::tally::Tally`].
pub const TALLY: &str = "podfit.io/tally";
/// On a VPA under the adaptive model: see [`Baselines`].
pub const BASELINES: &str = "podfit.io/histogram-targets";
/// A namespace label: when `true`, pods that no VPA covers are refused.
pub const REQUIRE_VPA: &str = "podfit.io/require-vpa";
/// A label of a namespace: the update mode of the VPAs that are made for its workloads. On a workload: another mode, or
/// `disabled`.
pub const AUTO_VPA: &str = "podfit.io/auto-vpa";
/// A label of each VPA that was made for [`AUTO_VPA`].
pub const GENERATED: &str = "podfit.io/generated";
/// On such a VPA: the keys of the annotations that were copied from its workload, joined by commas.
pub const COPIED_ANNOTATIONS: &str = "podfit.io/copied-annotations";
/// A pod label that keeps the pod away from the webhook.
pub const SKIP_WEBHOOK: &str = "podfit.io/skip-webhook";

/// The annotations that podfit itself writes on a VPA.
pub const WRITTEN_ON_VPAS: &[&str] =
    &[BASELINES, UPDATER_STATE, KNOWN_SIZES, TALLY, UPDATER_FLAGS, NEEDS_ROOM, COPIED_ANNOTATIONS];

/// The settings in a VPA's `podfit.io/` annotations. What is unset follows the flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning {
    pub target_percentile: ByResource<Option<f64>>,
    pub margin_fraction: Option<f64>,
    pub half_life: ByResource<Option<Duration>>,
    pub model: Option<Model>,
    pub by_nodes: ByResource<PerContainer<NodeFloor>>,
    /// Change no pod until there has been a recommendation for this long.
    pub observe_for: Option<Duration>,
    pub maintenance_window: Option<Windows>,
    pub max_limit: ByResource<PerContainer<Amount>>,
    /// Keep limits at or above the template's.
    pub keep_limits: bool,
    /// Whether the VPA has the annotation `keep-limits`, which then overrides the flag.
    pub sets_keep_limits: bool,
    /// Lower a memory limit even if the container's heap follows it.
    pub shrink_heap: bool,
    /// Leave new pods alone, and give running pods their template's resources again.
    pub restore: bool,
    /// One message for each annotation whose value could not be read. That setting stays unset.
    pub errors: Vec<String>,
    /// The key and the cause of each of `errors`.
    pub unreadable: Vec<(String, String)>,
    /// One message for each `podfit.io/` annotation that does not exist.
    pub unknown: Vec<String>,
}

/// How usage becomes a recommendation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Model {
    #[default]
    Histogram,
    Adaptive,
}

/// A floor of `base + extra × nodes`, written `128Mi + 4Mi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeFloor {
    pub base: Amount,
    pub extra: Amount,
}

/// One value for all containers (`2Gi`), or values by name (`app=2Gi, proxy=256Mi`), or both.
#[derive(Clone, Debug, PartialEq)]
pub struct PerContainer<T>(Vec<(String, T)>);

impl<T> Default for PerContainer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerContainer<T> {
    pub fn get(&self, container: &str) -> Option<&T> {
        let named = |wanted: &str| self.0.iter().find(|(name, _)| name == wanted);
        named(container).or_else(|| named("*")).map(|(_, value)| value)
    }

    fn parse(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Self, String> {
        let entries = text.trim_end_matches(',').split(',').map(|entry| entry.split_once('=').unwrap_or(("*", entry)));
        entries
            .map(|(name, value)| Ok((name.trim().to_owned(), parse(value.trim())?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// The histogram model's targets, for the resources whose figures in the status are the adaptive model's. Limits and
/// evictions go by these, so that following load never throttles a burst or costs a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baselines(BTreeMap<String, ResourceList>);

impl Baselines {
    /// Reads a VPA's annotations. One that cannot be read counts as absent.
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        Self(annotations.get(BASELINES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
    }

    /// The annotation's value, unless there is nothing to record.
    pub fn annotation(&self) -> Option<String> {
        serde_json::to_string(&self.0).ok().filter(|_| !self.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, container: &str, resource: Resource) -> Option<Amount> {
        self.0.get(container)?.get(resource)
    }

    pub fn set(&mut self, container: &str, resource: Resource, target: Amount) {
        let mut targets = ByResource::from_fn(|resource| self.get(container, resource));
        targets[resource] = Some(target);
        self.0.insert(container.into(), targets.into());
    }
}

type Setter = fn(&mut Tuning, &str) -> Result<(), String>;

/// Every setting, by its name after [`PREFIX`]. Those that override a flag have the flag's name.
const SETTINGS: &[(&str, Setter)] = &[
    ("target-cpu-percentile", |t, v| fraction(v, 1.0).map(|v| t.target_percentile.cpu = Some(v))),
    ("target-memory-percentile", |t, v| fraction(v, 1.0).map(|v| t.target_percentile.memory = Some(v))),
    ("recommendation-margin-fraction", |t, v| fraction(v, 10.0).map(|v| t.margin_fraction = Some(v))),
    ("cpu-histogram-decay-half-life", |t, v| half_life(v).map(|v| t.half_life.cpu = Some(v))),
    ("memory-histogram-decay-half-life", |t, v| half_life(v).map(|v| t.half_life.memory = Some(v))),
    ("model", |t, v| v.parse().map(|v| t.model = Some(v))),
    ("cpu-by-nodes", |t, v| PerContainer::parse(v, node_floor).map(|v| t.by_nodes.cpu = v)),
    ("memory-by-nodes", |t, v| PerContainer::parse(v, node_floor).map(|v| t.by_nodes.memory = v)),
    ("observe-for", |t, v| duration::parse(v).map(|v| t.observe_for = Some(v)).map_err(|e| e.to_string())),
    ("maintenance-window", |t, v| v.parse().map(|v| t.maintenance_window = Some(v))),
    ("max-cpu-limit", |t, v| PerContainer::parse(v, |v| limit(Resource::Cpu, v)).map(|v| t.max_limit.cpu = v)),
    ("max-memory-limit", |t, v| PerContainer::parse(v, |v| limit(Resource::Memory, v)).map(|v| t.max_limit.memory = v)),
    ("keep-limits", |t, v| {
        t.keep_limits = boolean(v)?;
        t.sets_keep_limits = true;
        Ok(())
    }),
    ("shrink-heap", |t, v| boolean(v).map(|v| t.shrink_heap = v)),
    ("restore", |t, v| boolean(v).map(|v| t.restore = v)),
];

impl Tuning {
    /// Reads a VPA's annotations.
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let mut tuning = Self::default();
        for (key, value) in annotations {
            let Some(name) = key.strip_prefix(PREFIX) else { continue };
            if let Some((_, set)) = SETTINGS.iter().find(|(known, _)| *known == name) {
                if let Err(cause) = set(&mut tuning, value.trim()) {
                    tuning.errors.push(format!("metadata.annotations[{key}]: {cause}"));
                    tuning.unreadable.push((key.clone(), cause));
                }
            } else if !WRITTEN_ON_VPAS.contains(&key.as_str()) {
                let likeness = |known: &str| strsim::sorensen_dice(known, name);
                let nearest =
                    SETTINGS.iter().map(|(known, _)| *known).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
                let nearest = nearest.unwrap_or_default();
                tuning
                    .unknown
                    .push(format!("annotation {key} is unknown and ignored; did you mean {PREFIX}{nearest}?"));
            }
        }
        tuning
    }
}

fn fraction(text: &str, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a number from 0 to {most}; write 95% as 0.95"))
}

fn half_life(text: &str) -> Result<Duration, String> {
    let duration = duration::parse(text).map_err(|error| error.to_string())?;
    if duration < Duration::from_secs(60) {
        Err(format!("{text:?} is under the least half-life, 1m"))
    } else {
        Ok(duration)
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    text.to_lowercase().parse().map_err(|_| format!("{text:?} is neither \"true\" nor \"false\""))
}

fn at_least(least: Amount, text: &str) -> Result<Option<Amount>, String> {
    text.parse::<Amount>().map(|amount| (amount >= least).then_some(amount)).map_err(|error| error.to_string())
}

fn limit(resource: Resource, text: &str) -> Result<Amount, String> {
    // `512m` of memory is half a byte, and always a slip for `512Mi`.
    let least = resource.amount(if resource == Resource::Memory { 1 << 20 } else { 1 });
    at_least(least, text)?
        .ok_or_else(|| format!("{text:?} is under the least {resource} limit, {}", resource.spell(least)))
}

fn node_floor(text: &str) -> Result<NodeFloor, String> {
    let (base, extra) = text
        .split_once('+')
        .ok_or_else(|| format!("{text:?} is not a base plus an amount per node, such as \"128Mi + 4Mi\""))?;
    let amount = |text: &str| at_least(Amount::ZERO, text)?.ok_or_else(|| format!("{text:?} is negative"));
    Ok(NodeFloor { base: amount(base)?, extra: amount(extra)? })
}

impl Model {
    /// As users write it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Histogram => "histogram",
            Self::Adaptive => "adaptive",
        }
    }
}

impl std::str::FromStr for Model {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "histogram" => Ok(Self::Histogram),
            "adaptive" => Ok(Self::Adaptive),
            _ => Err(format!("{text:?} is not a model; choose histogram or adaptive")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Tuning {
        Tuning::read(&pairs.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.to_string())).collect())
    }

    #[test]
    fn a_named_container_wins_over_the_value_for_all() {
        let limits = read(&[("max-memory-limit", " 1Gi, app = 2Gi\n")]).max_limit.memory;
        assert_eq!(
            (limits.get("app"), limits.get("proxy")),
            (Some(&"2Gi".parse().unwrap()), Some(&"1Gi".parse().unwrap()))
        );
    }

    #[test]
    fn a_bad_value_is_reported_and_leaves_the_others_in_force() {
        let tuning = read(&[("target-cpu-percentile", "95"), ("max-memory-limit", "512m"), ("observe-for", "2d")]);
        assert_eq!((tuning.errors.len(), tuning.target_percentile.cpu), (2, None));
        assert_eq!(tuning.observe_for, Some(Duration::from_secs(172_800)));
    }

    #[test]
    fn a_misspelt_name_draws_a_suggestion() {
        let tuning = read(&[("maintainance-window", "01:00-02:00"), ("updater-state", "{}")]);
        assert!(matches!(&tuning.unknown[..], [only] if only.ends_with("podfit.io/maintenance-window?")), "{tuning:?}");
    }
}
