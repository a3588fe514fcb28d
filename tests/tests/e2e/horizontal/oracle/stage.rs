//! Puts scenarios into a cluster, and serves their metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::{Query, State as Shared};
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use jiff::{SignedDuration, Timestamp};
use testbed::*;

use super::scenario::{Pod, Scenario, Shape, Source, State};

/// What `app` requests, in nanocores and bytes.
const REQUEST: (i64, i64) = (500_000_000, 512 * MI);

pub struct Stage {
    pub scenarios: Vec<Scenario>,
    pub act: AtomicUsize,
    /// How many times a metric has been asked for.
    pub reads: AtomicUsize,
    start: Timestamp,
}

impl Stage {
    pub fn set(cluster: &Cluster, scenarios: Vec<Scenario>) -> Arc<Self> {
        let stage = Arc::new(Self { scenarios, act: 0.into(), reads: 0.into(), start: Timestamp::now() });
        for (group, version) in [("", "v1beta1"), ("custom.", "v1beta2"), ("external.", "v1beta1")] {
            cluster.serve_api(
                &format!("{group}metrics.k8s.io"),
                version,
                Router::new().fallback(answer).with_state(stage.clone()),
            );
        }
        cluster.create(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"},
            "handler": "heavy", "overhead": {"podFixed": {"cpu": "250m", "memory": "128Mi"}}}));
        for name in stage.scenarios.iter().map(|it| &it.namespace).collect::<std::collections::BTreeSet<_>>() {
            cluster.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        }
        stage.each(cluster, |api, scenario| stage.create_workload(api, scenario));
        stage
    }

    /// Gives every scenario its first replicas, and those of the cast a new HPA.
    pub fn reset(&self, cluster: &Cluster, cast: &[&Scenario]) {
        self.act.store(0, Ordering::SeqCst);
        self.each(cluster, |api, scenario| {
            let Scenario { name, range, behavior, .. } = scenario;
            if api.call("DELETE", &api.path("hpa", name), &Value::Null).is_ok() {
                api.patch("replicasets", name, json!({"spec": {"replicas": scenario.replicas}}));
            }
            if cast.iter().all(|member| member.name != *name) {
                return;
            }
            let metrics: Vec<_> = scenario.metrics.iter().map(|metric| &metric.spec).collect();
            api.create(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name},
                "minReplicas": range.0, "maxReplicas": range.1, "metrics": metrics, "behavior": behavior,
            }}));
        });
    }

    fn each(&self, cluster: &Cluster, act: impl Fn(&Api, &Scenario) + Sync) {
        std::thread::scope(|threads| {
            for share in self.scenarios.chunks(self.scenarios.len().div_ceil(6)) {
                threads.spawn(|| share.iter().for_each(|scenario| act(&cluster.within(&scenario.namespace), scenario)));
            }
        });
    }

    fn create_workload(&self, api: &Api, scenario: &Scenario) {
        let name = &scenario.name;
        let template = deployment(name, scenario.replicas as usize, &[container("app", "500m", "512Mi")]);
        let target = api.create(merge(template, json!({"kind": "ReplicaSet"})));
        api.patch("replicasets", &format!("{name}/status"), json!({"status": {"replicas": scenario.running}}));
        for (index, pod) in scenario.pods.iter().enumerate() {
            let owner = if pod.foreign { "other" } else { name };
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": target.uid(), "controller": true});
            let pod_name = format!("{name}-{index}");
            let metadata = json!({"name": pod_name, "labels": {"app": name}, "ownerReferences": [owner], "finalizers": ["testbed/keep"]});
            api.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec(pod.shape)}));
            api.patch("pods", &format!("{pod_name}/status"), json!({"status": self.status(pod.state)}));
            if pod.state == State::Deleting {
                api.delete("pods", &pod_name);
            }
        }
    }

    fn ago(&self, seconds: i64) -> String {
        (self.start - SignedDuration::from_secs(seconds)).strftime("%FT%TZ").to_string()
    }

    /// Times are far from the ends of an initialisation period of one hour.
    fn status(&self, state: State) -> Value {
        let (phase, started, ready, since) = match state {
            State::Ready | State::Deleting => ("Running", 9000, "True", 8990),
            State::Young => ("Running", 100, "True", 30),
            State::JustReady => ("Running", 100, "True", 29),
            State::Starting => ("Running", 100, "False", 100),
            State::NeverReady => ("Running", 9000, "False", 8971),
            State::Lapsed => ("Running", 9000, "False", 8970),
            State::Unknown => ("Running", 9000, "Unknown", 8990),
            State::NoConditions => return json!({"phase": "Running", "startTime": self.ago(9000)}),
            State::Pending => return json!({"phase": "Pending"}),
            State::Failed => ("Failed", 9000, "False", 60),
            State::Succeeded => ("Succeeded", 9000, "False", 60),
        };
        let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": self.ago(since)});
        json!({"phase": phase, "startTime": self.ago(started), "conditions": [condition]})
    }

    fn level(&self, scenario: &Scenario, source: Source) -> Option<i64> {
        scenario.metrics.iter().find(|metric| metric.source == source)?.levels[self.act.load(Ordering::SeqCst)]
    }

    fn usage(&self, scenario: &Scenario, index: usize, pod: &Pod) -> Value {
        let amount = |source, request: i64| Some(request / 100 * pod.share * self.level(scenario, source)? / 1000);
        let mut usage = json!({});
        if let Some(nanocores) = amount(Source::Cpu, REQUEST.0) {
            // Just short of a millicore, so that each container must be rounded up.
            usage["cpu"] = format!("{}n", (nanocores - 999).max(0)).into();
        }
        if let Some(bytes) = amount(Source::Memory, REQUEST.1) {
            usage["memory"] = format!("{}Ki", bytes / 1024 + 1).into();
        }
        let mut containers =
            vec![json!({"name": if pod.shape == Shape::Renamed { "main" } else { "app" }, "usage": usage})];
        if matches!(pod.shape, Shape::Sidecar | Shape::NativeSidecar | Shape::BareSidecar) {
            containers.push(json!({"name": "proxy", "usage": {"cpu": "49000001n", "memory": "32Mi"}}));
        }
        let metadata = json!({"name": format!("{}-{index}", scenario.name), "namespace": scenario.namespace, "labels": {"app": scenario.name}});
        json!({"metadata": metadata, "timestamp": self.ago(0), "window": "30s", "containers": containers})
    }

    /// The kind and items of the list at a path under `namespaces/<namespace>/`.
    fn list(&self, namespace: &str, path: &[&str], query: &HashMap<String, String>) -> Option<(&str, Vec<Value>)> {
        let selected = |parameter: &'static str| {
            let wanted = query.get(parameter).filter(|selector| !selector.is_empty());
            let here = self.scenarios.iter().filter(move |scenario| scenario.namespace == namespace);
            here.filter(move |scenario| wanted.is_none_or(|wanted| *wanted == format!("app={}", scenario.name)))
        };
        let sampled = || {
            let pods = selected("labelSelector")
                .flat_map(|it| it.pods.iter().enumerate().map(move |(index, pod)| (it, index, pod)));
            pods.filter(|(_, _, pod)| pod.sampled)
        };
        let value = |object: Value, level: i64| json!({"describedObject": object, "metric": {"name": "m"}, "timestamp": self.ago(0), "value": format!("{level}m")});
        Some(match path {
            ["pods"] => ("PodMetricsList", sampled().map(|(it, index, pod)| self.usage(it, index, pod)).collect()),
            ["pods", "*" | "%2A", "requests"] if query.get("metricLabelSelector")? == "verb=GET" => {
                let item = |(it, index, pod): (&Scenario, usize, &Pod)| {
                    let object = json!({"kind": "Pod", "name": format!("{}-{index}", it.name)});
                    Some(value(object, self.level(it, Source::Pods)? * pod.share / 100))
                };
                ("MetricValueList", sampled().map(item).collect::<Option<_>>()?)
            }
            ["services" | "ingresses.networking.k8s.io", _, "hits"] | ["metrics", "hits"] => (
                "MetricValueList",
                vec![value(json!({}), self.level(selected("metricLabelSelector").next()?, Source::Object)?)],
            ),
            ["queue"] => {
                let level = self.level(selected("labelSelector").next()?, Source::External)?;
                let item =
                    |part: i64| json!({"metricName": "queue", "timestamp": self.ago(0), "value": format!("{part}m")});
                ("ExternalMetricValueList", vec![item(level / 3), item(level - level / 3)])
            }
            _ => return None,
        })
    }
}

async fn answer(
    Shared(stage): Shared<Arc<Stage>>,
    Query(query): Query<HashMap<String, String>>,
    url: Uri,
) -> Result<Json<Value>, StatusCode> {
    match url.path().split('/').collect::<Vec<_>>()[..] {
        ["", "apis", group, version] => {
            let resource =
                json!({"name": "pods", "singularName": "", "kind": "PodMetrics", "namespaced": true, "verbs": ["get"]});
            let version = format!("{group}/{version}");
            Ok(Json(
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": [resource]}),
            ))
        }
        ["", "apis", group, version, "namespaces", namespace, ref path @ ..] => {
            stage.reads.fetch_add(1, Ordering::SeqCst);
            let (kind, items) = stage.list(namespace, path, &query).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
            Ok(Json(json!({"kind": kind, "apiVersion": format!("{group}/{version}"), "metadata": {}, "items": items})))
        }
        _ => Err(StatusCode::NOT_FOUND),
    }
}

fn spec(shape: Shape) -> Value {
    let (app, proxy) = (container("app", "500m", "512Mi"), container("proxy", "100m", "64Mi"));
    let (setup, bare) = (container("setup", "2", "2Gi"), |name| json!({"name": name, "image": "app"}));
    let whole = json!({"requests": {"cpu": "750m", "memory": "768Mi"}});
    match shape {
        Shape::Plain => json!({"containers": [app]}),
        Shape::Sidecar => json!({"containers": [app, proxy]}),
        Shape::NativeSidecar => {
            json!({"containers": [app], "initContainers": [merge(proxy, json!({"restartPolicy": "Always"}))]})
        }
        Shape::Init => json!({"containers": [app], "initContainers": [setup]}),
        Shape::PodLevel => json!({"containers": [app], "resources": whole}),
        Shape::Overhead => json!({"containers": [app], "resources": whole, "runtimeClassName": "heavy"}),
        Shape::PartlyPodLevel => {
            json!({"containers": [app], "initContainers": [setup], "resources": {"requests": {"memory": "2Gi"}}})
        }
        Shape::NoRequests => json!({"containers": [bare("app")]}),
        Shape::BareSidecar => json!({"containers": [app, bare("proxy")]}),
        Shape::Renamed => json!({"containers": [container("main", "500m", "512Mi")]}),
    }
}
