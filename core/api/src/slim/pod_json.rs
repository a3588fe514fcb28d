//! The JSON of a pod, and how it becomes a [`super::Pod`].

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::Owners;
use super::pod::heap::{Heap, Text, Variable};
use super::{Blocks, Meta, OomKill, Phase, Placement, Resize, ResizeState, Role, Toleration, Traits};
use super::{Exit, KillSize, Unschedulable};
use super::{NodeTerm, UnverifiedResize, is_set, or_default};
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
    owner_references: Owners,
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
    image: String,
    #[serde(deserialize_with = "or_default")]
    command: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    args: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    env: Vec<Variable>,
    resources: Option<Block>,
    resize_policy: Vec<ResizePolicy>,
    #[serde(deserialize_with = "is_set")]
    liveness_probe: bool,
    #[serde(deserialize_with = "is_set")]
    startup_probe: bool,
    #[serde(deserialize_with = "is_set")]
    lifecycle: bool,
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
    nominated_node_name: Option<IgnoredAny>,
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
    PodScheduled,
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
    ready: bool,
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
    exit_code: Option<i32>,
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
        let mut containers: Box<[_]> =
            apps.chain(inits).map(|(spec, index, role)| container(spec, index, role, &status, &marks)).collect();
        let resize = resize(&status.conditions);
        if resize.is_none() && status.observed_generation.is_none_or(|seen| seen >= metadata.generation) {
            containers.iter_mut().for_each(ignore_stale_cpu_limit);
        }

        let affinity = spec.affinity.unwrap_or_default();
        let has_cross_namespace_affinity = (affinity.pod_affinity.iter().chain(&affinity.pod_anti_affinity))
            .flat_map(|rules| rules.required.iter().chain(rules.preferred.iter().map(|term| &term.pod_affinity_term)))
            .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some());
        let terms =
            affinity.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default().node_selector_terms;
        let windows = spec.os.is_some_and(|os| os.name == "windows")
            || spec.node_selector.get("kubernetes.io/os") == Some("windows");
        let traits = Traits {
            resources: spec.resources.unwrap_or_default(),
            overhead: spec.overhead.unwrap_or_default(),
            placement: Placement { selector: (&spec.node_selector).into(), terms, tolerations: spec.tolerations },
            priority_class: spec.priority_class_name,
            has_deadline: spec.active_deadline_seconds.is_some(),
            has_cross_namespace_affinity,
            runs_to_completion: spec.restart_policy.is_some_and(|policy| policy != "Always"),
            windows,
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
            resize: resize.map(Box::new),
            unschedulable: unschedulable(&status).map(Box::new),
            last_resize: Marks::json(&metadata.annotations, annotations::LAST_RESIZE),
            unverified: marks.unverified.map(Box::new),
            refused: Marks::json(&metadata.annotations, annotations::REFUSED_RESIZE),
            seen_by_webhook: metadata.annotations.contains_key(annotations::OBSERVED_CONTAINERS),
            sized_elsewhere: marks.originals.is_empty()
                && [annotations::VPA_UPDATES, annotations::IN_PLACE_UPDATED]
                    .iter()
                    .any(|key| marks.all.contains_key(*key)),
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
                owner: metadata.owner_references.controller,
                custom_owner: metadata.owner_references.custom,
            },
        }
    }
}

/// What the webhook and the updater have noted on a pod. An annotation that cannot be read counts as absent.
struct Marks<'a> {
    all: &'a BTreeMap<String, String>,
    originals: BTreeMap<String, Resources>,
    unverified: Option<UnverifiedResize>,
    kill_sizes: BTreeMap<String, KillSize>,
}

impl<'a> Marks<'a> {
    fn read(all: &'a BTreeMap<String, String>) -> Self {
        let originals = Self::json(all, annotations::ORIGINAL_RESOURCES).unwrap_or_default();
        let kill_sizes = Self::json(all, annotations::KILL_SIZES).unwrap_or_default();
        Self { all, originals, unverified: Self::json(all, annotations::UNVERIFIED_RESIZE), kill_sizes }
    }

    /// The size that a container had at this exit, if it is known to differ from its present size.
    fn size_at(&self, container: &str, exit: &Exit) -> Option<Resources> {
        let recorded = self.kill_sizes.get(container).filter(|size| size.at == exit.at).map(|size| size.resources);
        recorded.or_else(|| self.unverified.as_ref()?.from.get(container).copied())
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
    let last_exit = status.and_then(last_exit);
    // The kubelet also ends a container with SIGKILL, after a failed probe or hook, for a resize, or to stop its pod.
    let kubelet_may_kill = spec.liveness_probe
        || spec.startup_probe
        || spec.lifecycle
        || spec.resize_policy.iter().any(|policy| policy.restart_policy == "RestartContainer")
        || status.is_none_or(|status| status.state.terminated.is_some());
    let is_oom_kill = |exit: &&Exit| {
        &*exit.reason == "OOMKilled"
            || (exit.is_unexplained_kill() && resources.limits.memory.is_some() && !kubelet_may_kill)
    };
    let oom_kill = last_exit.as_ref().filter(is_oom_kill).map(|exit| OomKill {
        started: exit.started,
        at: exit.at,
        run: exit.run,
        resources: marks.size_at(&spec.name, exit).or(actual).unwrap_or(resources),
    });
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
        oom_kill: oom_kill.map(Box::new),
        last_exit: last_exit.map(Box::new),
        ready: status.is_some_and(|status| status.ready),
        image: image_hash(&spec.image),
        heap: Heap::of(&spec.name, spec.command.into_iter().chain(spec.args), &spec.env).map(Box::new),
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

/// A kubelet with `cpuCFSQuota: false` sets no CPU limit, and reports the old one for ever after a resize.
fn ignore_stale_cpu_limit(container: &mut super::Container) {
    let spec = container.spec;
    container.actual.take_if(|actual| actual.requests == spec.requests && actual.limits.memory == spec.limits.memory);
}

/// The registry is left out, and so is a digest beside a tag, because other admission webhooks rewrite those.
fn image_hash(image: &str) -> u32 {
    let name = image.rsplit('/').next().unwrap_or(image);
    let tagged = name.split_once('@').map(|(tagged, _)| tagged).filter(|tagged| tagged.contains(':'));
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(tagged.unwrap_or(name).as_bytes());
    hasher.finish() as u32
}

fn unschedulable(status: &Status) -> Option<Unschedulable> {
    let condition = status.conditions.iter().find(|condition| {
        condition.type_ == ConditionType::PodScheduled
            && condition.status == Truth::False
            && condition.reason.as_deref() == Some("Unschedulable")
    })?;
    Some(Unschedulable {
        since: condition.last_transition_time.unwrap_or_default(),
        message: condition.message.clone().unwrap_or_default(),
        nominated: status.nominated_node_name.is_some(),
    })
}

fn last_exit(status: &ContainerStatus) -> Option<Exit> {
    // The restart count rises when the next run starts, so it still names the killed run while the container waits.
    let (run, number) = match (&status.state, &status.last_state.terminated) {
        (State { terminated: Some(run), .. }, _) => (run, status.restart_count),
        (State { running: Some(_), .. }, Some(run)) => (run, status.restart_count.saturating_sub(1)),
        (_, last) => (last.as_ref()?, status.restart_count),
    };
    let at = run.finished_at?;
    Some(Exit {
        started: run.started_at.unwrap_or(at),
        at,
        run: number,
        code: run.exit_code.unwrap_or_default(),
        reason: run.reason.as_deref().unwrap_or_default().into(),
    })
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
    fn a_kill_keeps_its_recorded_size_after_a_resize_and_a_later_kill_does_not_inherit_it() {
        for (recorded_at, size) in [("2027-01-01T00:00:02Z", "933Mi"), ("2027-01-01T00:00:01Z", "200Mi")] {
            let sizes = json!({ "app": { "at": recorded_at, "resources": { "limits": { "memory": "933Mi" } } } });
            let pod =
                pod(json!({ "podfit.io/kill-sizes": sizes.to_string() }), json!({ "name": "app", "state": killed() }));
            assert_eq!(pod.containers[0].oom_kill.as_ref().unwrap().resources.limits.memory, size.parse().ok());
        }
    }

    #[test]
    fn a_resize_is_done_though_a_kubelet_without_cfs_quota_reports_the_old_cpu_limit() {
        for (request, observed_generation, resizing) in [("600m", 2, false), ("600m", 1, true), ("100m", 2, true)] {
            let size = |request, limit| json!({ "requests": { "cpu": request }, "limits": { "cpu": limit } });
            let pod: Pod = serde_json::from_value(json!({
                "metadata": { "generation": 2 },
                "spec": { "containers": [{ "name": "app", "resources": size("600m", "1200m") }] },
                "status": {
                    "observedGeneration": observed_generation,
                    "containerStatuses": [{ "name": "app", "resources": size(request, "200m") }],
                },
            }))
            .unwrap();
            assert_eq!(pod.is_resizing(), resizing);
        }
    }

    #[test]
    fn an_image_keeps_its_stored_hash_through_a_mirror_and_a_pinned_digest() {
        let same = ["redis:7", "mirror.example:5000/library/redis:7", "redis:7@sha256:ab"].map(super::image_hash);
        assert_eq!(same, [3691235367; 3]);
        assert_ne!(super::image_hash("redis@sha256:ab"), super::image_hash("redis@sha256:cd"));
    }

    #[test]
    fn the_total_counts_an_init_container_with_the_sidecars_before_it() {
        let pod = pod(json!(null), json!({}));
        assert_eq!(pod.request_with(Resource::Memory, |i| pod.containers[i].spec), "1074Mi".parse::<Amount>().unwrap());
        assert_eq!(pod.qos(), Qos::Burstable);
    }
}
