//! Scenarios: a target, its pods, its metrics in each of two acts, and an HPA.
//!
//! Pods never change, and every window and period is zero or longer than the test. So each act ends in a steady state
//! that does not depend on timing.

use rand::prelude::*;
use testbed::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Ready,
    /// Started lately, and sampled since it became Ready.
    Young,
    /// Its sample's window began before it was Ready.
    JustReady,
    Starting,
    NeverReady,
    /// Ready once, and no longer.
    Lapsed,
    /// Its Ready condition is Unknown.
    Unknown,
    NoConditions,
    Pending,
    Failed,
    Succeeded,
    Deleting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    Sidecar,
    NativeSidecar,
    /// With an ordinary init container, which asks for more than the rest.
    Init,
    PodLevel,
    /// Pod-level requests and a runtime's overhead.
    Overhead,
    /// Pod-level requests for memory alone, and a large init container.
    PartlyPodLevel,
    NoRequests,
    /// With a sidecar that requests nothing.
    BareSidecar,
    /// Its only container is not called `app`.
    Renamed,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub state: State,
    pub shape: Shape,
    pub sampled: bool,
    /// Its use in percent of the scenario's level.
    pub share: i64,
    /// Whether it has the target's labels but another owner.
    pub foreign: bool,
}

impl Pod {
    pub fn ready() -> Self {
        Self { state: State::Ready, shape: Shape::Plain, sampled: true, share: 100, foreign: false }
    }
}

/// Where a value comes from. A scenario reads each at most once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Cpu,
    Memory,
    Pods,
    Object,
    External,
}

#[derive(Clone, Debug)]
pub struct Metric {
    pub source: Source,
    pub spec: Value,
    /// Thousandths in each act: of `app`'s request for a resource, else of the unit. `None` is an outage.
    pub levels: [Option<i64>; 2],
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub namespace: String,
    pub replicas: i64,
    pub running: i64,
    pub range: (i64, i64),
    pub behavior: Value,
    pub pods: Vec<Pod>,
    pub metrics: Vec<Metric>,
}

impl Metric {
    pub fn resource(source: Source, container: bool, target: Value, levels: [Option<i64>; 2]) -> Self {
        let name = if source == Source::Cpu { "cpu" } else { "memory" };
        let spec = match container {
            true => {
                json!({"type": "ContainerResource", "containerResource": {"name": name, "container": "app", "target": target}})
            }
            false => json!({"type": "Resource", "resource": {"name": name, "target": target}}),
        };
        Self { source, spec, levels }
    }

    pub fn external(name: &str, target: Value, levels: [Option<i64>; 2]) -> Self {
        let metric = json!({"name": "Queue", "selector": {"matchLabels": {"app": name}}});
        Self {
            source: Source::External,
            spec: json!({"type": "External", "external": {"metric": metric, "target": target}}),
            levels,
        }
    }
}

impl Scenario {
    /// A target with `replicas` Ready pods, and no metric yet.
    pub fn steady(name: &str, replicas: usize) -> Self {
        Self {
            name: name.into(),
            namespace: name.into(),
            replicas: replicas as i64,
            running: replicas as i64,
            range: (1, 30),
            behavior: Value::Null,
            pods: vec![Pod::ready(); replicas],
            metrics: Vec::new(),
        }
    }

    /// The scenario for a seed. It keeps clear of the documented differences, which have cases of their own.
    pub fn seeded(seed: u64) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut scenario = Self::steady(&format!("s{seed}"), random.random_range(1..=5));
        // Most share a namespace with many others, and some with few, so that both ways to read usage are used.
        scenario.namespace = format!("seeds-{}", if seed.is_multiple_of(10) { 10 + seed / 20 } else { seed % 10 });
        scenario.range = (*pick(random, &[1, 1, 1, 2, 3]), *pick(random, &[4, 8, 12, 16, 16]));
        if random.random_bool(0.7) {
            scenario.behavior = json!({"scaleUp": direction(random, &[0, 0, 0, 0, 0, 3600]), "scaleDown": direction(random, &[0, 0, 0, 0, 0, 3600, -1])});
        }
        let mut sources = [Source::Cpu, Source::Memory, Source::Pods, Source::Object, Source::External];
        sources[usize::from(random.random_bool(0.3))..].shuffle(random);
        for &source in &sources[..*pick(random, &[1, 1, 1, 2, 3])] {
            let mut metric = metric(random, source, &scenario.name);
            // One change at a time: a sync between two would see a mixture that depends on timing.
            if !scenario.metrics.is_empty() {
                metric.levels[1] = metric.levels[0];
            }
            scenario.metrics.push(metric);
        }

        let by_value = |metric: &Metric| metric.spec.to_string().contains(r#""type":"Value""#);
        if scenario.metrics.iter().any(by_value) {
            scenario.calm_value_targets(by_value);
        } else {
            scenario.disturb_pods(random);
        }
        let has_total =
            scenario.metrics.iter().any(|metric| matches!(metric.source, Source::Object | Source::External));
        if has_total && scenario.metrics.len() == 1 && random.random_bool(0.2) {
            scenario.range.0 = 0;
        } else if random.random_bool(0.03) {
            scenario.replicas = 0;
        }
        scenario
    }

    /// Above a `Value` target podfit never removes replicas, so such a value leads alone, and only in the first act.
    fn calm_value_targets(&mut self, by_value: impl Fn(&Metric) -> bool) {
        let alone = self.metrics.len() == 1;
        for metric in self.metrics.iter_mut().filter(|metric| by_value(metric)) {
            for level in metric.levels.iter_mut().skip(usize::from(alone)).flatten() {
                *level %= 10_000;
            }
        }
        self.range.0 = self.range.0.min(self.replicas);
    }

    fn disturb_pods(&mut self, random: &mut StdRng) {
        use {Shape::*, State::*};
        let odd = [
            Young,
            JustReady,
            Starting,
            NeverReady,
            Lapsed,
            Unknown,
            NoConditions,
            Pending,
            Failed,
            Succeeded,
            Deleting,
        ];
        let shape =
            *pick(random, &[Plain, Plain, Sidecar, Sidecar, NativeSidecar, Init, PodLevel, Overhead, PartlyPodLevel]);
        let count = self.pods.len() as i64 + pick(random, &[0, 0, 0, 0, 1, 2, -1]);
        let even = random.random_bool(0.4);
        let pod = |_| Pod {
            state: if random.random_bool(0.3) { *pick(random, &odd) } else { Ready },
            shape: if random.random_bool(0.03) { *pick(random, &[NoRequests, Renamed]) } else { shape },
            sampled: random.random_bool(0.87),
            share: if even { 100 } else { random.random_range(50..150) },
            foreign: false,
        };
        self.pods = (0..count).map(pod).collect();
    }
}

fn pick<'a, T>(random: &mut StdRng, choices: &'a [T]) -> &'a T {
    choices.choose(random).expect("a choice")
}

/// A direction of `behavior`. A negative window is left unset.
fn direction(random: &mut StdRng, windows: &[i64]) -> Value {
    let policies: Vec<_> = (0..random.random_range(1..=2))
        .map(|_| match random.random_bool(0.5) {
            true => json!({"type": "Pods", "value": random.random_range(1..8), "periodSeconds": 1800}),
            false => {
                json!({"type": "Percent", "value": pick(random, &[10, 50, 80, 90, 100, 900]), "periodSeconds": 1800})
            }
        })
        .collect();
    json!({
        "policies": policies,
        "selectPolicy": pick(random, &["Max", "Max", "Max", "Max", "Min", "Min", "Min", "Disabled"]),
        "stabilizationWindowSeconds": Some(*pick(random, windows)).filter(|window| *window >= 0),
        "tolerance": pick(random, &[None, None, None, Some("10m"), Some("50m")]),
    })
}

fn metric(random: &mut StdRng, source: Source, name: &str) -> Metric {
    let form = random.random_range(0..4);
    let mut levels = |choices: &[i64]| [(); 2].map(|()| random.random_bool(0.88).then(|| *pick(random, choices)));
    // Thousandths of a target, crowded around the ends of the tolerance.
    let ratios = [0, 100, 300, 500, 700, 880, 900, 950, 1000, 1040, 1100, 1118, 1120, 1300, 2000, 2600, 5000];
    let scaled = |levels: [Option<i64>; 2], target: i64| levels.map(|ratio| Some(ratio? * target / 1000));
    match source {
        Source::Cpu | Source::Memory => {
            let percent = [50, 80, 120, 50][form];
            let target = match (form, source) {
                (3, Source::Cpu) => json!({"type": "AverageValue", "averageValue": "250m"}),
                (3, _) => json!({"type": "AverageValue", "averageValue": "256Mi"}),
                _ => json!({"type": "Utilization", "averageUtilization": percent}),
            };
            let levels = scaled(levels(&ratios), percent * 10);
            Metric::resource(source, random.random_bool(0.3), target, levels)
        }
        Source::Pods => {
            let metric = json!({"name": "requests", "selector": {"matchLabels": {"verb": "GET"}}});
            let target = json!({"type": "AverageValue", "averageValue": "10"});
            Metric {
                source,
                spec: json!({"type": "Pods", "pods": {"metric": metric, "target": target}}),
                levels: scaled(levels(&ratios), 10_000),
            }
        }
        Source::Object | Source::External => {
            // `status.replicas` stands still here, so these averages are ones that no tolerance rounds differently.
            let (target, levels) = match form % 2 {
                0 => (json!({"type": "Value", "value": "10"}), scaled(levels(&ratios), 10_000)),
                _ => (
                    json!({"type": "AverageValue", "averageValue": "10"}),
                    levels(&[0, 7_500, 20_000, 27_500, 40_000, 57_500, 80_000]),
                ),
            };
            if source == Source::External {
                return Metric::external(name, target, levels);
            }
            let (version, kind) =
                *pick(random, &[("v1", "Service"), ("networking.k8s.io/v1", "Ingress"), ("v1", "Namespace")]);
            let object = json!({"apiVersion": version, "kind": kind, "name": name});
            let metric = json!({"name": "hits", "selector": {"matchLabels": {"app": name}}});
            Metric {
                source,
                spec: json!({"type": "Object", "object": {"describedObject": object, "metric": metric, "target": target}}),
                levels,
            }
        }
    }
}
