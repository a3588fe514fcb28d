//! The JSON of a pod, and how it becomes a [`super::Pod`].

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Blocks, Meta, OomKill, Owner, Phase, Placement, Resize, ResizeState, Role, Toleration, Traits};
use super::{NodeTerm, UnverifiedResize, controller, is_set, or_default};
use crate::{Amount, ByResource, Labels, Resource, Resources, annotations};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

/// [`Meta`] with annotations. Flattening would buffer `managedFields`, which is most of a pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Box<str>,
    namespace: Arc<str>,
    uid: Box<str>,
    resource_version: Box<str>,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "is_set")]
    deletion_timestamp: bool,
    labels: Labels,
    #[serde(deserialize_with = "controller")]
    owner_references: Option<Owner>,
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container>,
    resources: Option<Resources>,
    overhead: Option<ByResource<Option<Amount>>>,
    node_name: Option<Box<str>>,
    node_selector: Labels,
    affinity: Option<Affinity>,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
    priority_class_name: Box<str>,
    active_deadline_seconds: Option<i64>,
    restart_policy: Option<String>,
    os: Option<Os>,
}

#[derive(Deserialize)]
struct Os {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
    pod_affinity: Option<PodAffinity>,
    pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    #[serde(deserialize_with = "or_default")]
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<PodTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedPodTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedPodTerm {
    pod_affinity_term: PodTerm,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodTerm {
    namespaces: Vec<IgnoredAny>,
    namespace_selector: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Arc<str>,
    resources: Option<Block>,
    resize_policy: Vec<ResizePolicy>,
    restart_policy: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Block {
    requests: Option<ByResource<Option<Amount>>>,
    limits: Option<ByResource<Option<Amount>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Phase,
    start_time: Option<Timestamp>,
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    type_: ConditionType,
    status: Truth,
    last_transition_time: Option<Timestamp>,
    reason: Option<String>,
    message: Option<Box<str>>,
    observed_generation: Option<i64>,
}

#[derive(PartialEq, Deserialize)]
enum ConditionType {
    Ready,
    PodResizePending,
    PodResizeInProgress,
    #[serde(other)]
    Other,
}

#[derive(PartialEq, Deserialize)]
enum Truth {
    True,
    False,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    restart_count: u32,
    state: State,
    last_state: State,
    resources: Option<Resources>,
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<Run>,
    terminated: Option<Run>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    reason: Option<String>,
}

impl From<Pod> for super::Pod {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let marks = Marks::read(&metadata.annotations);
        let apps = spec.containers.into_iter().zip(0..).map(|(container, index)| (container, index, Role::App));
        let inits = spec.init_containers.into_iter().zip(0..).map(|(container, index)| {
            let role = if container.restart_policy.as_deref() == Some("Always") { Role::Sidecar } else { Role::Init };
            (container, index, role)
        });
        let containers =
            apps.chain(inits).map(|(spec, index, role)| container(spec, index, role, &status, &marks)).collect();

        let affinity = spec.affinity.unwrap_or_default();
        let has_cross_namespace_affinity = (affinity.pod_affinity.iter().chain(&affinity.pod_anti_affinity))
            .flat_map(|rules| rules.required.iter().chain(rules.preferred.iter().map(|term| &term.pod_affinity_term)))
            .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some());
        let terms =
            affinity.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default().node_selector_terms;
        let traits = Traits {
            resources: spec.resources.unwrap_or_default(),
            overhead: spec.overhead.unwrap_or_default(),
            placement: Placement { selector: (&spec.node_selector).into(), terms, tolerations: spec.tolerations },
            priority_class: spec.priority_class_name,
            has_deadline: spec.active_deadline_seconds.is_some(),
            has_cross_namespace_affinity,
            runs_to_completion: spec.restart_policy.is_some_and(|policy| policy != "Always"),
            windows: spec.os.is_some_and(|os| os.name == "windows"),
            mirror: metadata.annotations.contains_key("kubernetes.io/config.mirror"),
        };
        let ready = status.conditions.iter().find(|condition| condition.type_ == ConditionType::Ready);
        Self {
            containers,
            traits: Arc::new(traits),
            node: spec.node_name.filter(|name| !name.is_empty()),
            phase: status.phase,
            started: status.start_time,
            readiness_unknown: ready.is_some_and(|ready| ready.status == Truth::Other),
            readiness: ready.map(|ready| (ready.status == Truth::True, ready.last_transition_time.unwrap_or_default())),
            observed_generation: status.observed_generation,
            resize: resize(&status.conditions).map(Box::new),
            unverified: marks.unverified.map(Box::new),
            refused: Marks::json(&metadata.annotations, annotations::REFUSED_RESIZE),
            seen_by_webhook: metadata.annotations.contains_key(annotations::OBSERVED_CONTAINERS),
            marked_resized: metadata.annotations.contains_key(annotations::IN_PLACE_UPDATED),
            has_annotations: !metadata.annotations.is_empty(),
            meta: Meta {
                name: metadata.name,
                namespace: metadata.namespace,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                generation: metadata.generation,
                created: metadata.creation_timestamp.unwrap_or_default(),
                deleting: metadata.deletion_timestamp,
                labels: metadata.labels,
                owner: metadata.owner_references,
            },
        }
    }
}

/// What the webhook and the updater have noted on a pod. An annotation that cannot be read counts as absent.
struct Marks<'a> {
    all: &'a BTreeMap<String, String>,
    originals: BTreeMap<String, Resources>,
    unverified: Option<UnverifiedResize>,
}

impl<'a> Marks<'a> {
    fn read(all: &'a BTreeMap<String, String>) -> Self {
        let originals = Self::json(all, annotations::ORIGINAL_RESOURCES).unwrap_or_default();
        Self { all, originals, unverified: Self::json(all, annotations::UNVERIFIED_RESIZE) }
    }

    fn json<T: serde::de::DeserializeOwned>(all: &BTreeMap<String, String>, key: &str) -> Option<T> {
        serde_json::from_str(all.get(key)?).ok()
    }

    /// Upstream's webhook lists no init containers, so under it a native sidecar reads as injected, and is left alone.
    fn is_injected(&self, container: &str) -> bool {
        let observed = self.all.get(annotations::OBSERVED_CONTAINERS);
        observed.is_some_and(|names| names.split(',').all(|name| name.trim() != container))
    }
}

fn container(spec: Container, index: u32, role: Role, pod: &Status, marks: &Marks<'_>) -> super::Container {
    let status =
        pod.container_statuses.iter().chain(&pod.init_container_statuses).find(|status| *status.name == *spec.name);
    let block = spec.resources.unwrap_or_default();
    let resources =
        Resources { requests: block.requests.unwrap_or_default(), limits: block.limits.unwrap_or_default() };
    let reported = status.and_then(|status| status.resources);
    let actual = reported.map(|reported| as_specified(reported, &resources)).filter(|actual| *actual != resources);
    let killed_with = marks.unverified.as_ref().and_then(|resize| resize.from.get(&*spec.name).copied());
    super::Container {
        role,
        index,
        has: Blocks {
            resources: spec.resources.is_some(),
            requests: block.requests.is_some(),
            limits: block.limits.is_some(),
        },
        spec: resources,
        actual: actual.map(Box::new),
        reports_resources: reported.is_some(),
        recorded_original: marks.originals.get(&*spec.name).copied().map(Box::new),
        before_boost: Marks::json(marks.all, &[annotations::BOOST_PREFIX, &spec.name].concat()),
        injected: marks.is_injected(&spec.name),
        restarts_on: ByResource::from_fn(|resource| {
            let mut policies = spec.resize_policy.iter();
            policies
                .any(|policy| policy.resource_name == resource.name() && policy.restart_policy == "RestartContainer")
        }),
        running_since: status
            .and_then(|status| status.state.running.as_ref())
            .map(|run| run.started_at.unwrap_or_default()),
        restart_count: status.map_or(0, |status| status.restart_count),
        oom_kill: status.and_then(|status| oom_kill(status, killed_with.or(actual).unwrap_or(resources))).map(Box::new),
        name: spec.name,
    }
}

/// The kubelet reads its figures back from the cgroup, which holds no fraction of a byte and no CPU limit under 10m or
/// request under 2m. Such a difference from the spec is no resize.
fn as_specified(mut reported: Resources, spec: &Resources) -> Resources {
    for resource in Resource::ALL {
        let least = |cpu| if resource == Resource::Cpu { Amount::from_milli(cpu) } else { Amount::ZERO };
        for (reported, spec, least) in [
            (&mut reported.requests[resource], spec.requests[resource], least(2)),
            (&mut reported.limits[resource], spec.limits[resource], least(10)),
        ] {
            let effective = |amount: Option<Amount>| resource.ceil(amount.unwrap_or_default()).max(least);
            if effective(*reported) == effective(spec) {
                *reported = spec;
            }
        }
    }
    reported
}

fn oom_kill(status: &ContainerStatus, resources: Resources) -> Option<OomKill> {
    // The restart count rises when the next run starts, so it still names the killed run while the container waits.
    let (run, number) = match (&status.state, &status.last_state.terminated) {
        (State { terminated: Some(run), .. }, _) => (run, status.restart_count),
        (State { running: Some(_), .. }, Some(run)) => (run, status.restart_count.saturating_sub(1)),
        (_, last) => (last.as_ref()?, status.restart_count),
    };
    let at = run.finished_at.filter(|_| run.reason.as_deref() == Some("OOMKilled"))?;
    Some(OomKill { started: run.started_at.unwrap_or(at), at, run: number, resources })
}

/// A pending resize concerns a newer spec than one in progress, so it is read first.
fn resize(conditions: &[Condition]) -> Option<Resize> {
    let holding =
        |type_| conditions.iter().find(|condition| condition.type_ == type_ && condition.status == Truth::True);
    let condition = holding(ConditionType::PodResizePending).or_else(|| holding(ConditionType::PodResizeInProgress))?;
    let state = match (&condition.type_, condition.reason.as_deref().unwrap_or_default()) {
        (ConditionType::PodResizePending, "Infeasible") => ResizeState::Infeasible,
        (ConditionType::PodResizePending, _) => ResizeState::Deferred,
        (_, "") => ResizeState::InProgress,
        _ => ResizeState::Failing,
    };
    Some(Resize {
        state,
        since: condition.last_transition_time.unwrap_or_default(),
        message: condition.message.clone().unwrap_or_default(),
        generation: condition.observed_generation,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::slim::{Pod, Qos};
    use crate::{Amount, Resource};

    fn pod(annotations: Value, status: Value) -> Pod {
        let resources = |memory| json!({ "requests": { "memory": memory }, "limits": { "memory": memory } });
        serde_json::from_value(json!({
            "metadata": { "creationTimestamp": null, "annotations": annotations },
            "spec": {
                "containers": [{ "name": "app", "resources": resources("200Mi") }],
                "initContainers": [
                    { "name": "proxy", "restartPolicy": "Always", "resources": resources("50Mi") },
                    { "name": "migrate", "resources": resources("1Gi") },
                ],
            },
            "status": { "containerStatuses": [status] },
        }))
        .unwrap()
    }

    fn killed() -> Value {
        json!({ "terminated": { "reason": "OOMKilled", "finishedAt": "2027-01-01T00:00:02Z" } })
    }

    #[test]
    fn one_kill_reads_the_same_while_terminated_waiting_and_running_again() {
        let kills = [
            json!({ "name": "app", "restartCount": 3, "state": killed() }),
            json!({ "name": "app", "restartCount": 3, "state": { "waiting": {} }, "lastState": killed() }),
            json!({ "name": "app", "restartCount": 4, "state": { "running": {} }, "lastState": killed() }),
        ]
        .map(|status| pod(json!({}), status).containers[0].oom_kill.clone().unwrap());
        assert!(kills.iter().all(|kill| *kill == kills[0] && kill.run == 3), "{kills:?}");
    }

    #[test]
    fn a_kill_after_an_unverified_resize_counts_at_the_old_size() {
        let mark = json!({ "at": "2027-01-01T00:00:00Z", "from": { "app": { "limits": { "memory": "100Mi" } } } });
        let pod = pod(
            json!({ "podfit.io/unverified-resize": mark.to_string() }),
            json!({ "name": "app", "state": killed() }),
        );
        assert_eq!(pod.containers[0].oom_kill.as_ref().unwrap().resources.limits.memory, "100Mi".parse().ok());
    }

    #[test]
    fn the_total_counts_an_init_container_with_the_sidecars_before_it() {
        let pod = pod(json!(null), json!({}));
        assert_eq!(pod.request_with(Resource::Memory, |i| pod.containers[i].spec), "1074Mi".parse::<Amount>().unwrap());
        assert_eq!(pod.qos(), Qos::Burstable);
    }
}
