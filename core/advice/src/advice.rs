//! From a VPA's record to what its status should say.
//!
//! Each figure goes through these steps, in order:
//!
//! 1. a model: total demand if a horizontal autoscaler scales on the resource, else the adaptive model if it is chosen
//!    and can apply, else the histogram;
//! 2. the floor by cluster size, and rounding;
//! 3. the published target as a floor while older history is still awaited, which gives `uncappedTarget`;
//! 4. `minAllowed`, then `maxAllowed` or the global maximum.

use jiff::Timestamp;
use podfit_api::annotations::{Baselines, Model};
use podfit_api::slim::Qos;
use podfit_api::vpa::{Condition, ContainerRecommendation, Recommendation, ResourceList, VpaStatus, merge_conditions};
use podfit_api::{Amount, ByResource, Quantity, Resource};
use podfit_model::{Band, History, MAX_AMOUNT, MINUTE, Seconds, UnixTime, round_up};

use crate::conditions;
use crate::flags::OutputFlags;
use crate::horizontal::Horizontal;
use crate::record::{BackfillState, Record};
use crate::view::VpaView;

/// A bound that has moved by less than this fraction is not worth a write, unless it has passed a pod's request.
const BOUND_TOLERANCE: f64 = 0.1;
/// After this long without a sample an adaptive request may be stuck in a trough, so the histogram's takes over.
const ADAPTIVE_FRESHNESS: Seconds = 15 * MINUTE;

/// What the recommender has to say about a VPA.
#[derive(Debug, Default)]
pub struct Advice {
    /// Sorted by container name.
    pub recommendations: Vec<ContainerRecommendation>,
    pub conditions: Vec<Condition>,
    /// The histogram model's targets, for the resources whose published figures are the adaptive model's.
    pub baselines: Baselines,
}

/// One resource of one container, in millicores or bytes.
#[derive(Clone, Copy)]
struct Figures {
    band: Band,
    uncapped: i64,
}

/// The advice for a VPA. `outage` is why usage cannot be read, if it cannot.
pub fn advise(view: &VpaView, record: &Record, output: &OutputFlags, outage: Option<&str>, now: UnixTime) -> Advice {
    let horizontal = Horizontal::judge(view, record);
    let mut advice = Advice::default();
    let mut obstacles = Vec::new();
    for name in view.containers(record) {
        let Some(history) = record.get(name) else {
            // Figures that came from elsewhere stand until there is something to replace them with.
            advice
                .recommendations
                .extend(view.vpa.recommendation(name).filter(|_| !view.vpa.policy(name).is_off()).cloned());
            continue;
        };
        let settings = view.settings(name, record);
        let obstacle = adaptive_obstacle(view, name, history, now);
        let container = Container { view, name, history, past: &record.past, output };
        let figures = ByResource::from_fn(|resource| {
            let estimate =
                history.estimate(resource, now, &settings).filter(|_| view.vpa.policy(name).controls(resource))?;
            let killed = resource == Resource::Memory && history.oom_floor(now, &settings).is_some();
            if record.past == BackfillState::Awaited && !killed && view.vpa.recommendation(name).is_none() {
                return None;
            }
            if let Some(band) = horizontal.band(resource, name, now) {
                return Some(container.finish(resource, band));
            }
            let ordinary = container.finish(resource, estimate.band);
            let restarts = view.instances(name).any(|instance| instance.restarts_on[resource]);
            let followed =
                history.adaptive_request(resource, now, &settings).filter(|_| obstacle.is_none() && !restarts);
            let Some(request) = followed else { return Some(ordinary) };
            advice.baselines.set(name, resource, resource.amount(ordinary.band.target));
            // A short history is no reason to take memory from a pod.
            let doubted = resource == Resource::Memory && estimate.confidence < 1.0;
            let upper = if doubted { estimate.band.upper.max(request) } else { request };
            Some(container.finish(resource, Band { lower: request, target: request, upper }))
        });
        if figures.cpu.is_some() || figures.memory.is_some() {
            advice.recommendations.push(entry(name, figures, output.humanize_memory));
            obstacles.push((name, obstacle));
        }
    }
    advice.conditions = conditions::general(view, record, &advice.recommendations, outage, now);
    advice.conditions.extend(horizontal.condition());
    if view.flags.model_for(&view.tuning) == Model::Adaptive {
        advice.conditions.extend(conditions::adaptive(&obstacles));
    }
    advice
}

/// Why the adaptive model cannot apply to a container, as a reason and its words.
fn adaptive_obstacle(view: &VpaView, name: &str, history: &History, now: UnixTime) -> Option<conditions::Obstacle> {
    let live = || view.pods.iter().filter(|pod| pod.is_live());
    if !view.vpa.mode().resizes() || view.flags.model_for(&view.tuning) != Model::Adaptive {
        Some(("NotInPlace", "the update mode is neither InPlaceOrRecreate nor InPlace"))
    } else if view.scaler.is_some_and(|scaler| scaler.utilization_of(Resource::Cpu, name).is_some()) {
        Some(("ScaledHorizontally", "a horizontal autoscaler follows CPU load already"))
    } else if live().any(|pod| pod.qos() == Qos::Guaranteed) {
        Some(("Guaranteed", "its pods are Guaranteed, so a lower request would lower the limit"))
    } else if live().any(|pod| pod.traits.cannot_resize().is_some()) {
        Some(("CannotResize", "Kubernetes cannot resize its pods in place"))
    } else if view.instances(name).any(|instance| instance.restarts_on.cpu) {
        Some(("ResizeRestarts", "its resizePolicy restarts it when CPU changes"))
    } else if live().next().is_none() || history.span().is_none_or(|span| now - span.last > ADAPTIVE_FRESHNESS) {
        Some(("NoRecentUsage", "there is no recent usage to follow"))
    } else {
        None
    }
}

/// What the steps after the model need to know about a container.
struct Container<'a> {
    view: &'a VpaView<'a>,
    name: &'a str,
    history: &'a History,
    past: &'a BackfillState,
    output: &'a OutputFlags,
}

impl Container<'_> {
    fn finish(&self, resource: Resource, band: Band) -> Figures {
        let whole = |amount: Amount| resource.whole(amount);
        let band = band.at_least(self.floor_by_nodes(resource).map_or(0, whole));
        let mut band = band.map(|amount| round_up(amount.min(MAX_AMOUNT), self.step(resource)));
        let lacks_facts = *self.past != BackfillState::Settled || self.view.stale.is_some();
        if lacks_facts && let Some(published) = self.view.vpa.recommendation(self.name) {
            let held = published.uncapped_target.get(resource).or(published.target.get(resource));
            let target = band.target.max(held.map_or(0, whole).min(MAX_AMOUNT));
            band = Band { lower: band.lower, target, upper: band.upper.max(target) };
        }

        let policy = self.view.vpa.policy(self.name);
        let least = policy.min(resource).map_or(0, whole);
        let most = policy.max(resource).or(self.output.max_allowed(resource)).map_or(i64::MAX, whole);
        Figures { band: band.map(|amount| amount.max(least).min(most)), uncapped: band.target }
    }

    fn floor_by_nodes(&self, resource: Resource) -> Option<Amount> {
        let floor = self.view.tuning.by_nodes[resource].get(self.name)?;
        Some(floor.base + floor.extra.scale(self.history.nodes().unwrap_or(self.view.nodes).into(), 1))
    }

    /// The multiple to round up to.
    fn step(&self, resource: Resource) -> i64 {
        let whole_cores = || {
            let key = format!("vpa-post-processor.kubernetes.io/{}_integerCPU", self.name);
            self.view
                .vpa
                .metadata
                .annotations
                .as_ref()
                .and_then(|all| all.get(&key))
                .is_some_and(|value| value == "true")
        };
        match resource {
            Resource::Cpu if self.output.cpu_integer_post_processor_enabled && whole_cores() => 1000,
            Resource::Cpu => self.output.round_cpu_millicores,
            Resource::Memory => self.output.round_memory_bytes,
        }
    }
}

fn entry(name: &str, figures: ByResource<Option<Figures>>, humanize: bool) -> ContainerRecommendation {
    let list = |pick: fn(Figures) -> i64| {
        let mut list = ResourceList::from(ByResource::from_fn(|r| figures[r].map(|figures| r.amount(pick(figures)))));
        if humanize {
            list.memory = figures.memory.map(pick).and_then(humanized).or(list.memory);
        }
        list
    };
    ContainerRecommendation {
        container_name: name.into(),
        target: list(|figures| figures.band.target),
        lower_bound: list(|figures| figures.band.lower),
        upper_bound: list(|figures| figures.band.upper),
        uncapped_target: list(|figures| figures.uncapped),
    }
}

/// Bytes in the largest binary unit, rounded up to two decimals so that no floor is undercut: `1.16Gi`.
fn humanized(bytes: i64) -> Option<Quantity> {
    let (shift, unit) =
        [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter().find(|(shift, _)| bytes >> shift > 0)?;
    // A fraction of a byte reads as a whole one, so what this wrote comes out the same when it is read and written again.
    let hundredths = ((bytes - 1).checked_mul(100)? >> shift) + 1;
    format!("{}.{:02}{unit}", hundredths / 100, hundredths % 100).parse().ok()
}

impl Advice {
    /// The targets in one line, for the log.
    pub fn summary(&self) -> String {
        let describe = |entry: &ContainerRecommendation| {
            let targets = Resource::ALL.into_iter().filter_map(|r| Some(format!("{r} {}", entry.target.quantity(r)?)));
            format!("{} for {}", targets.collect::<Vec<_>>().join(" and "), entry.container_name)
        };
        self.recommendations.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    /// The status to write, or `None` if the VPA's is close enough. Others' conditions are kept.
    pub fn status(&self, view: &VpaView, now: Timestamp) -> Option<VpaStatus> {
        let vpa = view.vpa;
        let conditions = merge_conditions(vpa.conditions(), conditions::OWNED, &self.conditions, now);
        let mut pairs = vpa.recommendations().iter().zip(&self.recommendations);
        let is_current = conditions == vpa.conditions()
            && vpa.status.as_ref().and_then(|status| status.observed_generation) == vpa.metadata.generation
            && vpa.recommendations().len() == self.recommendations.len()
            && pairs.all(|(published, wanted)| is_close(published, wanted, view));
        (!is_current).then(|| VpaStatus {
            observed_generation: vpa.metadata.generation,
            recommendation: Some(Recommendation { container_recommendations: self.recommendations.clone() }),
            conditions,
        })
    }
}

/// Whether the updater would do the same under either entry, and a reader would see no real difference.
fn is_close(published: &ContainerRecommendation, wanted: &ContainerRecommendation, view: &VpaView) -> bool {
    let bounds = [(&published.lower_bound, &wanted.lower_bound), (&published.upper_bound, &wanted.upper_bound)];
    let stands = |resource, old: Option<Amount>, new: Option<Amount>| {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old != new) else { return old == new };
        let passed = old.min(new)..=old.max(new);
        (new - old).milli().abs() as f64 <= old.milli() as f64 * BOUND_TOLERANCE
            && !view.instances(&wanted.container_name).any(|instance| {
                let request = instance.spec.request(resource);
                passed.contains(&request) && Some(request) != wanted.target.get(resource)
            })
    };
    (&published.container_name, &published.target, &published.uncapped_target)
        == (&wanted.container_name, &wanted.target, &wanted.uncapped_target)
        && bounds.iter().all(|(old, new)| Resource::ALL.iter().all(|&r| stands(r, old.get(r), new.get(r))))
}
