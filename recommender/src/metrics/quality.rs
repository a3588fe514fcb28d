//! Upstream's `vpa_quality_` metrics: how usage compares with the target that was in force.

use podfit_api::vpa::UpdateMode;
use podfit_api::{ByResource, Resource};
use podfit_cluster::metrics::{Buckets, Gauges, Histograms, Labels, Metrics};

/// Doubling from 10 millicores, and from 1 MB.
const AMOUNTS: ByResource<Buckets> = ByResource { cpu: Buckets(&doubling(0.01)), memory: Buckets(&doubling(1e6)) };
const RATIOS: Buckets = Buckets(&[
    -1.0, -0.75, -0.5, -0.25, -0.1, -0.05, -0.025, -0.01, -0.005, -0.0025, -0.001, 0.0, 0.001, 0.0025, 0.005, 0.01,
    0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0,
]);

pub struct Quality {
    relative: Histograms,
    missing: Gauges,
    changes: Histograms,
    spare: ByResource<Histograms>,
    short: ByResource<Histograms>,
    targets: ByResource<Histograms>,
}

impl Quality {
    pub fn register(registry: &Metrics) -> Self {
        let each = |stem: &str, help: &str| {
            ByResource::from_fn(|resource| {
                let (prefix, unit) = ByResource { cpu: ("cpu", "cores"), memory: ("mem", "bytes") }[resource];
                registry.histograms(&format!("vpa_quality_{prefix}_{stem}_{unit}"), help, AMOUNTS[resource])
            })
        };
        let ratios = |name: &str, help| registry.histograms(&format!("vpa_quality_{name}"), help, RATIOS);
        Self {
            relative: ratios("usage_recommendation_relative_diffs", "Usage less the target, as a share of the target"),
            missing: registry
                .gauges("vpa_quality_usage_sample_missing_recommendation_count", "Samples so far with no target"),
            changes: ratios("relative_recommendation_changes", "Each move of a target, as a share of the old one"),
            spare: each("recommendation_over_usage_diffs", "The target less usage, where the target is higher"),
            short: each(
                "recommendation_lower_equal_usage_diffs",
                "Usage less the target, where the target is not higher",
            ),
            targets: each("recommendations", "The target at each sample"),
        }
    }

    /// Compares one container name's readings, in millicores or bytes, with its target.
    pub fn compare(
        &self,
        mode: UpdateMode,
        resource: Resource,
        is_oom: bool,
        usage: impl Iterator<Item = i64>,
        target: Option<i64>,
    ) {
        let real = |whole: i64| resource.amount(whole).milli() as f64 / 1000.0;
        let target = target.filter(|target| *target > 0).map(real);
        let (mode, is_oom) = (("update_mode", mode.to_string()), ("is_oom", is_oom.to_string()));
        let by_resource = vec![mode.clone(), ("resource", resource.name().into()), is_oom.clone()];
        let plain: Labels = [mode].into_iter().chain((resource == Resource::Memory).then_some(is_oom)).collect();
        let by_missing = [plain.clone(), vec![("recommendation_missing", target.is_none().to_string())]].concat();

        let [spare, short] = [&self.spare, &self.short].map(|family| family[resource].get_or_create_owned(&by_missing));
        let (relative, targets) =
            (self.relative.get_or_create_owned(&by_resource), self.targets[resource].get_or_create_owned(&plain));
        for usage in usage.map(real) {
            match target {
                Some(target) => {
                    relative.observe((usage - target) / target);
                    targets.observe(target);
                }
                None => drop(self.missing.get_or_create(&by_resource).inc()),
            }
            let gap = target.unwrap_or(0.0) - usage;
            if gap > 0.0 { &spare } else { &short }.observe(gap.abs());
        }
    }

    pub fn changed(&self, mode: UpdateMode, resource: Resource, pods: usize, (before, after): (i64, i64)) {
        let size = pods.max(1).ilog2().to_string();
        let labels =
            vec![("update_mode", mode.to_string()), ("resource", resource.name().into()), ("vpa_size_log2", size)];
        self.changes.get_or_create(&labels).observe(after as f64 / before.max(1) as f64 - 1.0);
    }
}

const fn doubling(first: f64) -> [f64; 17] {
    let (mut bounds, mut index) = ([first; 17], 1);
    while index < bounds.len() {
        bounds[index] = bounds[index - 1] * 2.0;
        index += 1;
    }
    bounds
}
