//! Reading pods' usage in pieces of a bounded size.
//!
//! The metrics API has no pages, so a large cluster is cut up with label selectors. Each VPA is fetched by the rarest
//! label that all its pods share, and VPAs that use the same key go together: `pod-template-hash in (5d9c, 7f4b, …)`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use podfit_api::slim::{Owner, Phase, Pod};
use podfit_api::{Amount, ByResource, Resource};
use podfit_cluster::usage::{self, ContainerUsage, Name, PodUsage};
use podfit_cluster::{World, status_code};
use serde::Deserialize;

use crate::flags::Flags;
use podfit_advice::Key;

/// About half a megabyte of JSON.
const PODS_PER_PIECE: usize = 1000;
/// Keeps a URL within a few kilobytes.
const VALUES_PER_PIECE: usize = 100;

/// One fetch, and the VPAs whose pods it covers.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub query: Query,
    pub vpas: Vec<Key>,
}

#[derive(Debug, PartialEq)]
pub enum Query {
    /// One call to `metrics.k8s.io`.
    Pods { namespace: Option<String>, selector: Option<String> },
    /// A call to `external.metrics.k8s.io` for each pod and resource, with the selector and `pod=<name>`.
    External { namespace: String, selector: String, pods: Vec<String> },
}

/// The pieces that cover these VPAs' running pods.
pub fn plan(world: &World, vpas: &[Key], flags: &Flags) -> Vec<Piece> {
    let targets = vpas.iter().filter_map(|key| {
        let space = world.space(&key.namespace);
        let target = Owner::from(&space.vpa(&key.name)?.spec.target_ref);
        let pods: Vec<&Pod> =
            space.pods_of(&target).into_iter().map(|pod| &**pod).filter(|pod| pod.phase == Phase::Running).collect();
        (!pods.is_empty()).then(|| (key, pods, space.workload(&target)))
    });
    if flags.use_external_metrics {
        let piece = |(key, pods, workload): (&Key, Vec<&Pod>, Option<&podfit_api::slim::Workload>)| {
            let selector =
                workload.and_then(|workload| workload.selector.as_ref()).map(|selector| format!("{selector},"));
            let pods = pods.iter().map(|pod| pod.meta.name.to_string()).collect();
            let query =
                Query::External { namespace: key.namespace.to_string(), selector: selector.unwrap_or_default(), pods };
            Piece { query, vpas: vec![key.clone()] }
        };
        return targets.map(piece).collect();
    }
    cut(world, targets.map(|(key, pods, _)| (key, pods)).collect(), flags.scope.only(), PODS_PER_PIECE)
}

/// VPAs that are fetched by values of one label.
#[derive(Default)]
struct Batch<'a> {
    values: BTreeSet<&'a str>,
    pods: usize,
    vpas: Vec<Key>,
}

fn cut(world: &World, targets: Vec<(&Key, Vec<&Pod>)>, scope: Option<&str>, limit: usize) -> Vec<Piece> {
    let all_pods = || world.spaces().flat_map(|(_, space)| space.pods());
    if all_pods().nth(limit).is_none() && !targets.is_empty() {
        let query = Query::Pods { namespace: scope.map(Into::into), selector: None };
        return vec![Piece { query, vpas: targets.into_iter().map(|(key, _)| key.clone()).collect() }];
    }
    let mut pods_by_label = HashMap::<(&str, &str), usize>::new();
    all_pods().flat_map(|pod| pod.meta.labels.iter()).for_each(|label| *pods_by_label.entry(label).or_default() += 1);

    let mut batches = BTreeMap::<(Option<&str>, Option<&str>), Vec<Batch>>::new();
    let mut batch_by_query = HashMap::new();
    for (key, pods) in targets {
        let shared = |(name, value): &(&str, &str)| pods.iter().all(|pod| pod.meta.labels.get(name) == Some(value));
        let labels = pods[0].meta.labels.iter().filter(|(_, value)| !value.is_empty()).filter(shared);
        let (count, label) = labels.map(|label| (pods_by_label[&label], label)).min().unzip();
        // A label that is common across the cluster is asked for in the one namespace.
        let (namespace, size) = match count.filter(|count| *count <= limit) {
            Some(count) => (scope, count),
            None => (Some(&*key.namespace), pods.len()),
        };
        let (name, value) = label.unzip();
        let group = batches.entry((namespace, name)).or_default();
        let has_room = |batch: &Batch| batch.pods + size <= limit && batch.values.len() < VALUES_PER_PIECE;
        let index = *batch_by_query.entry((namespace, label)).or_insert_with(|| {
            if !group.last().is_some_and(has_room) {
                group.push(Batch::default());
            }
            group.len() - 1
        });
        let batch = &mut group[index];
        if value.is_some_and(|value| batch.values.insert(value)) {
            batch.pods += size;
        }
        batch.vpas.push(key.clone());
    }
    let pieces = batches.into_iter().flat_map(|((namespace, name), group)| {
        group.into_iter().map(move |Batch { values, vpas, .. }| {
            let selector = name.map(|name| format!("{name} in ({})", Vec::from_iter(values).join(",")));
            Piece { query: Query::Pods { namespace: namespace.map(Into::into), selector }, vpas }
        })
    });
    pieces.collect()
}

impl Query {
    /// The readings. An external source that fails for one pod still gives those of the others.
    pub async fn fetch(&self, client: &Client, flags: &Flags) -> kube::Result<Vec<PodUsage>> {
        match self {
            Self::Pods { namespace, selector } => usage::list(client, namespace.as_deref(), selector.as_deref()).await,
            Self::External { namespace, selector, pods } => {
                let (mut readings, mut failure) = (Vec::new(), None);
                for pod in pods {
                    let name = Name { namespace: namespace.clone(), name: pod.clone() };
                    match fetch_external(client, flags, name, selector).await {
                        Ok(reading) => readings.extend(reading),
                        // An adapter that is down would make every further pod wait too.
                        Err(error) if status_code(&error).is_none() && readings.is_empty() => return Err(error),
                        Err(error) => failure = Some(error),
                    }
                }
                match failure {
                    Some(error) if readings.is_empty() => Err(error),
                    _ => Ok(readings),
                }
            }
        }
    }
}

async fn fetch_external(client: &Client, flags: &Flags, pod: Name, selector: &str) -> kube::Result<Option<PodUsage>> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Value>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Value {
        metric_labels: Option<BTreeMap<String, String>>,
        timestamp: Timestamp,
        value: Amount,
    }
    let metrics = ByResource { cpu: &flags.external_metrics_cpu_metric, memory: &flags.external_metrics_memory_metric };
    let (mut containers, mut latest) = (BTreeMap::<String, ByResource<Option<Amount>>>::new(), None);
    for resource in Resource::ALL.into_iter().filter(|resource| !metrics[*resource].is_empty()) {
        let path = format!("/apis/external.metrics.k8s.io/v1beta1/namespaces/{}/{}", pod.namespace, metrics[resource]);
        let request = Request::new(path).list(&ListParams::default().labels(&format!("{selector}pod={}", pod.name)));
        let list: List = client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        for Value { metric_labels, timestamp, value } in list.items.into_iter().flatten() {
            let mut labels = metric_labels.unwrap_or_default();
            let container = flags.archive.container_labels().into_iter().find_map(|label| labels.remove(label));
            if let Some(container) = container.filter(|_| (Amount::ZERO..Amount::MAX).contains(&value)) {
                containers.entry(container).or_default()[resource] = Some(value);
                latest = latest.max(Some(timestamp));
            }
        }
    }
    let containers = containers.into_iter().map(|(name, usage)| ContainerUsage { name, usage }).collect();
    Ok(latest.map(|timestamp| PodUsage { metadata: pod, timestamp, window: Default::default(), containers }))
}

#[cfg(test)]
mod tests {
    use podfit_api::Selector;
    use podfit_world::{Kind, Object};
    use serde_json::json;

    use super::*;

    #[test]
    fn every_pod_is_fetched_and_no_piece_is_over_the_limit() {
        // Thirty workloads of four pods: a third have labels of their own, a third the same label in ten namespaces, and
        // a third none.
        let (mut world, mut keys) = (World::default(), Vec::new());
        for workload in 0..30 {
            let (namespace, labels) = match workload % 3 {
                0 => ("shared".to_owned(), json!({"app": format!("app-{workload}"), "team": "all"})),
                1 => (format!("tenant-{workload}"), json!({"team": "all"})),
                _ => (format!("plain-{workload}"), json!({})),
            };
            keys.push(Key::new(&namespace, &format!("w{workload}")));
            for pod in 0..4 {
                let pod = json!({"metadata": {"namespace": namespace, "name": format!("w{workload}.{pod}"), "labels": labels}});
                world.apply(Object::parse(Kind::Pod, &pod.to_string()).unwrap());
            }
        }
        let pods_of = |key: &Key| {
            let pods = (0..4).map(|pod| &**world.space(&key.namespace).pod(&format!("{}.{pod}", key.name)).unwrap());
            pods.collect::<Vec<_>>()
        };
        let pieces = cut(&world, keys.iter().map(|key| (key, pods_of(key))).collect(), None, 20);

        assert_eq!(pieces.len(), 2 + 10 + 10);
        assert_eq!(pieces.iter().map(|piece| piece.vpas.len()).sum::<usize>(), 30);
        for Piece { query, vpas } in &pieces {
            let Query::Pods { namespace, selector } = query else { panic!("{query:?}") };
            let selector: Selector = selector.as_ref().map_or_else(Selector::default, |text| text.parse().unwrap());
            let fetches = |pod: &Pod| {
                namespace.as_ref().is_none_or(|only| **only == *pod.meta.namespace)
                    && selector.matches(&pod.meta.labels)
            };
            assert!(vpas.iter().flat_map(pods_of).all(fetches), "{query:?}");
            assert!(keys.iter().flat_map(pods_of).filter(|pod| fetches(pod)).count() <= 20, "{query:?}");
        }
    }
}
