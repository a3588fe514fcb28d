//! The JSON of a pod, and how it becomes [`PodDetails`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{is_set, or_default};
use super::pod::{Pod, ResizeState, Role};
use super::scheduling::{AffinityTerm, HostPort, PodDetails, PodRules, PodVolume, ResourceList, SpreadConstraint};
use crate::{Amount, ByResource, Resource, Selector};

/// A resource of such a name is a device that is allocated dynamically. It is not in a node's status.
const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

type Amounts = BTreeMap<String, Amount>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    resources: Requirements,
    #[serde(deserialize_with = "or_default")]
    overhead: Amounts,
    #[serde(deserialize_with = "or_default")]
    affinity: Affinity,
    #[serde(deserialize_with = "or_default")]
    topology_spread_constraints: Vec<Spread>,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
    priority: Option<i32>,
    preemption_policy: Option<String>,
    scheduler_name: Option<Box<str>>,
    #[serde(deserialize_with = "or_default")]
    scheduling_gates: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    resource_claims: Vec<IgnoredAny>,
    #[serde(deserialize_with = "is_set")]
    workload_ref: bool,
    #[serde(deserialize_with = "is_set")]
    scheduling_group: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    #[serde(deserialize_with = "or_default")]
    resources: Requirements,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    #[serde(deserialize_with = "or_default")]
    requests: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: Box<str>,
    protocol: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    #[serde(deserialize_with = "or_default")]
    pod_affinity: Terms,
    #[serde(deserialize_with = "or_default")]
    pod_anti_affinity: Terms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    required: Vec<Term>,
}

/// The API server has already folded `matchLabelKeys` and `mismatchLabelKeys` into the selector.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    label_selector: Option<Selector>,
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<Box<str>>,
    namespace_selector: Option<Selector>,
    topology_key: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spread {
    max_skew: i64,
    topology_key: Box<str>,
    when_unsatisfiable: String,
    label_selector: Option<Selector>,
    min_domains: Option<usize>,
    node_affinity_policy: Option<String>,
    node_taints_policy: Option<String>,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<EphemeralSource>,
    /// A volume has one source, so all the kinds of disk can share this field.
    #[serde(rename = "awsElasticBlockStore", alias = "gcePersistentDisk", alias = "azureDisk", alias = "cinder")]
    #[serde(alias = "vsphereVolume", alias = "portworxVolume", alias = "iscsi", alias = "rbd")]
    disk: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EphemeralSource {
    volume_claim_template: ClaimTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimTemplate {
    spec: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    storage_class_name: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    nominated_node_name: Option<Box<str>>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    resources: Option<Requirements>,
    #[serde(deserialize_with = "or_default")]
    allocated_resources: Amounts,
}

impl PodDetails {
    /// Reads the details from the JSON that `pod` was read from.
    pub fn parse(pod: &Pod, json: &str) -> serde_json::Result<Self> {
        let Json { spec, status } = serde_json::from_str(json)?;
        // In the order of `pod.containers`.
        let containers: Vec<_> = spec.containers.iter().chain(&spec.init_containers).collect();
        let requests = other_requests(pod, &containers, &spec);
        let other_requests = requests.iter().filter(|(name, _)| !name.starts_with(DEVICE_CLASS_PREFIX)).collect();
        let long_running = pod.containers.iter().zip(&containers).filter(|(slim, _)| slim.role != Role::Init);
        let host_ports = long_running.flat_map(|(_, container)| &container.ports).filter_map(host_port).collect();
        let hard_spread =
            spec.topology_spread_constraints.into_iter().filter(|spread| spread.when_unsatisfiable == "DoNotSchedule");
        let names_device_class = requests.iter().any(|(name, _)| name.starts_with(DEVICE_CLASS_PREFIX));
        let rules = PodRules {
            other_requests,
            host_ports,
            affinity: affinity_terms(spec.affinity.pod_affinity, pod),
            anti_affinity: affinity_terms(spec.affinity.pod_anti_affinity, pod),
            spread: hard_spread.map(|spread| spread_constraint(spread, pod)).collect(),
            priority: spec.priority.unwrap_or_default(),
            never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
            gated: !spec.scheduling_gates.is_empty(),
            other_scheduler: spec.scheduler_name.filter(|name| !matches!(&**name, "" | "default-scheduler")),
            claims_devices: !spec.resource_claims.is_empty() || names_device_class,
            in_group: spec.workload_ref || spec.scheduling_group,
        };
        Ok(Self {
            rules: Arc::new(rules),
            volumes: spec.volumes.into_iter().filter_map(|volume| pod_volume(volume, pod)).collect(),
            reserved: ByResource::from_fn(|resource| reserved(pod, &status, resource)),
            nominated_node: status.nominated_node_name.filter(|name| !name.is_empty()),
        })
    }
}

fn other_requests(pod: &Pod, containers: &[&Container], spec: &Spec) -> ResourceList {
    let lists = containers.iter().map(|container| &container.resources.requests);
    let names: BTreeSet<_> = lists.chain([&spec.resources.requests, &spec.overhead]).flat_map(Amounts::keys).collect();
    let total = |name: &str| {
        let of_container = |index: usize| containers.get(index)?.resources.requests.get(name).copied();
        let pod_level = spec.resources.requests.get(name).copied();
        pod_level.unwrap_or_else(|| pod.total(|index| of_container(index).unwrap_or_default()))
            + spec.overhead.get(name).copied().unwrap_or_default()
    };
    names.into_iter().map(|name| (&**name, total(name))).collect()
}

/// The scheduler counts the largest of the spec, what the kubelet has allocated and what the container runs with. It
/// leaves out the spec of a resize that the kubelet calls infeasible.
fn reserved(pod: &Pod, status: &Status, resource: Resource) -> Amount {
    let infeasible = pod.resize.as_ref().is_some_and(|resize| resize.state == ResizeState::Infeasible);
    let total = pod.request_with(resource, |index| {
        let container = &pod.containers[index];
        let mut counted = container.spec;
        let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        if container.role != Role::Init
            && let Some(status) = statuses.find(|status| *status.name == *container.name)
            && let Some(running) = &status.resources
        {
            let held =
                running.requests.get(resource.name()).max(status.allocated_resources.get(resource.name())).copied();
            counted.requests[resource] = if infeasible { held } else { held.max(counted.requests[resource]) };
        }
        counted
    });
    resource.ceil(total)
}

fn host_port(port: &Port) -> Option<HostPort> {
    let all_addresses = matches!(&*port.host_ip, "" | "0.0.0.0");
    (port.host_port > 0).then(|| HostPort {
        port: port.host_port,
        protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
        address: (!all_addresses).then(|| port.host_ip.clone()),
    })
}

/// Each term once. A repeated term adds no rule, and would have its pod counted twice.
fn affinity_terms(terms: Terms, pod: &Pod) -> Box<[AffinityTerm]> {
    let mut seen = HashSet::new();
    terms.required.into_iter().map(|term| affinity_term(term, pod)).filter(|term| seen.insert(term.clone())).collect()
}

fn affinity_term(mut term: Term, pod: &Pod) -> AffinityTerm {
    if term.namespaces.is_empty() && term.namespace_selector.is_none() {
        term.namespaces.push((*pod.meta.namespace).into());
    }
    AffinityTerm {
        selector: term.label_selector,
        namespaces: term.namespaces.into(),
        namespace_selector: term.namespace_selector,
        topology_key: term.topology_key,
    }
}

fn spread_constraint(mut spread: Spread, pod: &Pod) -> SpreadConstraint {
    for key in &spread.match_label_keys {
        if let (Some(selector), Some(value)) = (&mut spread.label_selector, pod.meta.labels.get(key)) {
            selector.require(key, [value]);
        }
    }
    SpreadConstraint {
        selector: spread.label_selector,
        topology_key: spread.topology_key,
        max_skew: spread.max_skew,
        min_domains: spread.min_domains.unwrap_or(1),
        honors_node_affinity: spread.node_affinity_policy.as_deref() != Some("Ignore"),
        honors_taints: spread.node_taints_policy.as_deref() == Some("Honor"),
    }
}

fn pod_volume(volume: Volume, pod: &Pod) -> Option<PodVolume> {
    if let Some(source) = volume.persistent_volume_claim {
        Some(PodVolume::Claim(source.claim_name))
    } else if let Some(source) = volume.ephemeral {
        let exists = !pod.meta.uid.is_empty();
        let claim = exists.then(|| format!("{}-{}", pod.meta.name, volume.name).into());
        Some(PodVolume::Ephemeral { claim, class: source.volume_claim_template.spec.storage_class_name })
    } else {
        volume.disk.map(|_| PodVolume::InlineDisk)
    }
}
