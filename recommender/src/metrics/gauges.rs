//! The latest advice for every VPA, as plain numbers that become series only when they are scraped.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use podfit_api::vpa::{ContainerRecommendation, UpdateMode, condition};
use podfit_api::{Amount, ByResource, Resource};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use podfit_advice::Advice;
use podfit_advice::Key;
use podfit_advice::VpaView;

/// The gauges of each container, in the order of [`Row::figures`].
const GAUGES: [(&str, &str); 5] = [
    ("podfit_recommendation_target", "The target, in cores or bytes"),
    ("podfit_recommendation_lower_bound", "The lower bound, in cores or bytes"),
    ("podfit_recommendation_upper_bound", "The upper bound, in cores or bytes"),
    ("podfit_recommendation_uncapped_target", "The target before minAllowed and maxAllowed, in cores or bytes"),
    ("podfit_container_request", "The mean request of the VPA's live pods, in cores or bytes"),
];
/// Stands for no figure, in half the room of an `Option`.
const NONE: Amount = Amount::from_milli(-1);

#[derive(Clone, Debug, Default)]
pub struct VpaGauges(Arc<Mutex<BTreeMap<Key, Entry>>>);

#[derive(Debug)]
struct Entry {
    mode: UpdateMode,
    matches_pods: bool,
    unsupported: bool,
    rows: Box<[Row]>,
}

#[derive(Debug)]
struct Row {
    container: Box<str>,
    figures: ByResource<[Amount; GAUGES.len()]>,
}

impl VpaGauges {
    pub fn show(&self, key: Key, view: &VpaView, advice: &Advice) {
        let row = |entry: &ContainerRecommendation| Row {
            container: entry.container_name.as_str().into(),
            figures: ByResource::from_fn(|resource| {
                let requests =
                    view.instances(&entry.container_name).map(|instance| instance.current().request(resource));
                let (sum, count) = requests.fold((Amount::ZERO, 0), |(sum, count), request| (sum + request, count + 1));
                let lists = [&entry.target, &entry.lower_bound, &entry.upper_bound, &entry.uncapped_target];
                let [target, lower, upper, uncapped] = lists.map(|list| list.get(resource).unwrap_or(NONE));
                [target, lower, upper, uncapped, if count > 0 { sum.scale(1, count) } else { NONE }]
            }),
        };
        let has = |type_| advice.conditions.iter().any(|condition| condition.type_ == type_);
        let entry = Entry {
            mode: view.vpa.mode(),
            matches_pods: !has(condition::NO_PODS_MATCHED),
            unsupported: has(condition::CONFIG_UNSUPPORTED),
            rows: advice.recommendations.iter().map(row).collect(),
        };
        self.entries().insert(key, entry);
    }

    /// A container's targets, in millicores and bytes.
    pub fn targets(&self, key: &Key, container: &str) -> ByResource<Option<i64>> {
        let entries = self.entries();
        let row = entries.get(key).and_then(|entry| entry.rows.iter().find(|row| *row.container == *container));
        ByResource::from_fn(|r| {
            row.map(|row| row.figures[r][0]).filter(|target| *target != NONE).map(|target| r.whole(target))
        })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries().keys().cloned().collect()
    }

    pub fn retain(&self, keep: impl Fn(&Key) -> bool) {
        self.entries().retain(|key, _| keep(key));
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for VpaGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let entries = self.entries();
        let rows = || entries.iter().flat_map(|(key, entry)| entry.rows.iter().map(move |row| (key, row)));

        let mut counts = BTreeMap::<_, i64>::new();
        for entry in entries.values() {
            let labels = [
                ("update_mode", entry.mode.to_string()),
                ("has_recommendation", (!entry.rows.is_empty()).to_string()),
                ("api", "v1".into()),
                ("matches_pods", entry.matches_pods.to_string()),
                ("unsupported_config", entry.unsupported.to_string()),
            ];
            *counts.entry(labels).or_default() += 1;
        }
        let mut family =
            encoder.encode_descriptor("vpa_recommender_vpa_objects_count", "VPAs served.", None, MetricType::Gauge)?;
        counts.iter().try_for_each(|(labels, count)| family.encode_family(labels)?.encode_gauge(count))?;

        let name = "vpa_recommender_aggregate_container_states_count";
        let help = "Containers with a recommendation.";
        encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(rows().count() as i64))?;

        for (index, (name, help)) in GAUGES.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for ((key, row), resource) in rows().flat_map(|row| Resource::ALL.map(|resource| (row, resource))) {
                let labels = [
                    ("vpa_namespace", &*key.namespace),
                    ("vpa_name", &*key.name),
                    ("container", &*row.container),
                    ("resource", resource.name()),
                ];
                let figure = row.figures[resource][index];
                if figure != NONE && podfit_cluster::is_object_name(&row.container) {
                    family.encode_family(&labels)?.encode_gauge(&(figure.milli() as f64 / 1000.0))?;
                }
            }
        }
        Ok(())
    }
}
