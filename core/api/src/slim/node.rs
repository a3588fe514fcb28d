//! Nodes, and which of them a pod may use.

use serde::Deserialize;

use super::Meta;
use crate::{Amount, ByResource, Labels, Selector};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub allocatable: ByResource<Option<Amount>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Box<str>,
    pub value: Box<str>,
    pub effect: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: Box<str>,
    operator: Box<str>,
    value: Box<str>,
    effect: Box<str>,
}

/// One alternative of a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(deserialize_with = "Selector::from_expressions")]
    match_expressions: Selector,
    #[serde(deserialize_with = "Selector::from_expressions")]
    match_fields: Selector,
}

/// A pod's hard rules about nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub selector: Selector,
    pub terms: Vec<NodeTerm>,
    pub tolerations: Vec<Toleration>,
}

impl Placement {
    /// Whether the scheduler could put the pod on this node, if it had room.
    pub fn admits(&self, node: &Node) -> bool {
        let cordon = node.spec.unschedulable.then(|| Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
        let mut barring = node.spec.taints.iter().chain(&cordon).filter(|taint| &*taint.effect != "PreferNoSchedule");
        self.selector.matches(&node.meta.labels)
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.matches(node)))
            && barring.all(|taint| self.tolerations.iter().any(|toleration| toleration.covers(taint)))
    }
}

impl NodeTerm {
    fn matches(&self, node: &Node) -> bool {
        if self.match_fields.is_empty() {
            return !self.match_expressions.is_empty() && self.match_expressions.matches(&node.meta.labels);
        }
        self.match_expressions.matches(&node.meta.labels)
            && self.match_fields.matches(&Labels::from_iter([("metadata.name", &node.meta.name)]))
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (&*self.operator == "Exists" || self.value == taint.value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::slim::Pod;

    #[test]
    fn a_pod_needs_its_selectors_met_and_the_taints_tolerated() {
        let node: Node = serde_json::from_value(json!({
            "metadata": { "name": "n1", "labels": { "pool": "gpu" } },
            "spec": { "taints": [{ "key": "gpu", "value": "yes", "effect": "NoSchedule" }] },
        }))
        .unwrap();
        let tolerations = json!([{ "key": "gpu", "operator": "Exists" }]);
        let on = |name| {
            let terms = json!([{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [name] }] }]);
            json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } })
        };
        for (spec, admitted) in [
            (json!({}), false),
            (json!({ "tolerations": tolerations }), true),
            (json!({ "tolerations": [{ "key": "gpu", "value": "no" }] }), false),
            (json!({ "tolerations": tolerations, "nodeSelector": { "pool": "cpu" } }), false),
            (json!({ "tolerations": tolerations, "affinity": on("n1") }), true),
            (json!({ "tolerations": tolerations, "affinity": on("n2") }), false),
        ] {
            let pod: Pod = serde_json::from_value(json!({ "spec": spec })).unwrap();
            assert_eq!(pod.traits.placement.admits(&node), admitted, "{spec}");
        }
    }
}
