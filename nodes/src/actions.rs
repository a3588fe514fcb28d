//! The calls for each action, and the events and metrics that follow from them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use podfit_cluster::{EventTarget, Events, status_code};
use podfit_node_groups::{Action, CANDIDATE_TAINT, CORDONED, DELETION_TAINT, Notice, PodRef, RemovalCause, Subject};
use serde_json::{Value, json};

use crate::flags::Flags;
use crate::metrics::Metrics;
use crate::objects::{annotate, call, explain, get, update};
use crate::provider::Provider;

pub struct Actor<'a, P> {
    pub provider: P,
    pub flags: &'a Flags,
    pub client: &'a Client,
    /// In seconds.
    pub longest_grace: u32,
    pub events: Events,
    pub metrics: Metrics,
}

impl<P: Provider> Actor<'_, P> {
    /// Returns false if what the action counted on has changed. The next pass then plans again.
    pub async fn carry_out(&self, action: &Action) -> anyhow::Result<bool> {
        let outcome = self.call(action).await;
        match &outcome {
            Ok(true) => self.report(action),
            Ok(false) => {}
            Err(error) => self.report_failure(action, error),
        }
        outcome
    }

    async fn call(&self, action: &Action) -> anyhow::Result<bool> {
        match action {
            Action::Grow { group, from, to, .. } | Action::CancelOrders { group, from, to } => {
                self.provider.resize(group, *from, *to).await
            }
            Action::Remove { group, removals } => self.provider.remove(group, removals).await.map(|()| true),
            Action::MarkUnneeded { node, unneeded } => {
                self.edit_node(node, |node| set_taint(node, CANDIDATE_TAINT, unneeded.then_some("PreferNoSchedule")))
                    .await
            }
            Action::Taint { node, cordon } => {
                let taint = |node: &mut Value| {
                    set_taint(node, DELETION_TAINT, Some("NoSchedule"));
                    if *cordon && node["spec"]["unschedulable"] != true {
                        node["spec"]["unschedulable"] = true.into();
                        annotate(node, CORDONED, Some("true"));
                    }
                };
                self.edit_node(node, taint).await
            }
            Action::Evict { pod, .. } => self.evict(pod).await.map_err(explain),
            Action::GiveBack { instance, node } => {
                if let Some((group, instance)) = instance {
                    self.provider.unmark(group, instance).await?;
                }
                let untaint = |node: &mut Value| {
                    set_taint(node, DELETION_TAINT, None);
                    if node["metadata"]["annotations"][CORDONED].is_string() {
                        node["spec"]["unschedulable"] = false.into();
                        annotate(node, CORDONED, None);
                    }
                };
                let Some(node) = node else { return Ok(true) };
                self.edit_node(node, untaint).await
            }
        }
    }

    async fn edit_node(&self, name: &str, edit: impl Fn(&mut Value)) -> anyhow::Result<bool> {
        update(self.client, &format!("/api/v1/nodes/{name}"), edit).await.map_err(explain)
    }

    async fn evict(&self, PodRef { namespace, name, uid }: &PodRef) -> kube::Result<bool> {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        let Some(pod) = get(self.client, &path).await? else { return Ok(false) };
        let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30).min(self.longest_grace.into());
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name, "namespace": namespace },
            "deleteOptions": { "gracePeriodSeconds": grace, "preconditions": { "uid": uid } },
        });
        match call(self.client, "POST", &format!("{path}/eviction"), &eviction).await {
            Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(false),
            evicted => evicted.map(|_| true),
        }
    }

    fn report(&self, action: &Action) {
        tracing::info!("done: {action}");
        let tell = |subject, reason, message| self.announce(Notice { subject, is_warning: false, reason, message });
        match action {
            Action::Grow { group, from, to, max, pods } => {
                self.metrics.grew(to - from);
                tell(
                    Subject::Autoscaler,
                    "ScaledUpGroup",
                    format!("Group {group} goes from {from} to {to} nodes (max: {max})"),
                );
                for pod in pods {
                    let message = format!("pod triggered scale-up: [{{{group} {from}->{to} (max: {max})}}]");
                    tell(Subject::Pod(pod.clone()), "TriggeredScaleUp", message);
                }
            }
            Action::Remove { group, removals } => {
                for removal in removals {
                    self.metrics.removed(removal.cause);
                    let reason = match removal.cause {
                        RemovalCause::Empty => "ScaleDownEmpty",
                        RemovalCause::Underutilized | RemovalCause::Unready => "ScaleDown",
                        RemovalCause::Unregistered | RemovalCause::CreationFailed => "DeleteUnregistered",
                    };
                    let name = removal.node.as_ref().unwrap_or(&removal.instance);
                    tell(
                        Subject::Autoscaler,
                        reason,
                        format!("{name} is removed from {group}: {}", removal.cause.name()),
                    );
                }
            }
            Action::Taint { node, .. } => {
                tell(Subject::Node(node.clone()), "ScaleDown", "The node is not needed, and is being drained".into());
            }
            Action::Evict { pod, node } => {
                self.metrics.evicted(true);
                tell(Subject::Pod(pod.clone()), "ScaleDown", format!("Evicted, because node {node} is being removed"));
            }
            Action::CancelOrders { .. } | Action::MarkUnneeded { .. } | Action::GiveBack { .. } => {}
        }
    }

    fn report_failure(&self, action: &Action, error: &anyhow::Error) {
        let (subject, reason) = match action {
            Action::Grow { .. } => (Subject::Autoscaler, "FailedToScaleUpGroup"),
            Action::CancelOrders { .. } => (Subject::Autoscaler, "FailedToRevertScaleUp"),
            Action::Evict { pod, .. } => {
                self.metrics.evicted(false);
                (Subject::Pod(pod.clone()), "ScaleDownFailed")
            }
            _ => (Subject::Autoscaler, "ScaleDownFailed"),
        };
        self.announce(Notice { subject, is_warning: true, reason, message: format!("Cannot {action}: {error:#}") });
    }

    pub fn announce(&self, Notice { subject, is_warning, reason, message }: Notice) {
        self.metrics.noticed(reason);
        let (kind, namespace, name, uid) = match subject {
            Subject::Pod(PodRef { namespace, name, uid }) => ("Pod", Some(namespace), name, Some(uid)),
            // kubectl finds a node's events by its name in the place of the UID.
            Subject::Node(name) => ("Node", None, name.clone(), Some(name)),
            Subject::Autoscaler => {
                ("ConfigMap", Some(self.flags.namespace.clone()), self.flags.status_config_map_name.clone(), None)
            }
        };
        let (api_version, kind, name) = (Some("v1".into()), Some(kind.into()), Some(name));
        let target = EventTarget(ObjectReference { api_version, kind, namespace, name, uid, ..Default::default() });
        if is_warning {
            self.events.warning(target, reason, message);
        } else {
            self.events.normal(target, reason, message);
        }
    }
}

/// Adds the taint with this effect if the node lacks it, or removes it for `None`.
fn set_taint(node: &mut Value, key: &str, effect: Option<&str>) {
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    if taints.iter().any(|taint| taint["key"] == key) == effect.is_some() {
        return;
    }
    taints.retain(|taint| taint["key"] != key);
    let since = Timestamp::now().as_second().to_string();
    taints.extend(effect.map(|effect| json!({ "key": key, "value": since, "effect": effect })));
    node["spec"]["taints"] = taints.into();
}
