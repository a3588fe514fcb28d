//! Nodes, and which of them a pod may use.

use serde::Deserialize;

use super::meta::Meta;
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: Box<str>,
    operator: Box<str>,
    value: Box<str>,
    effect: Box<str>,
}

/// One alternative of a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(deserialize_with = "Selector::from_expressions")]
    match_expressions: Selector,
    #[serde(deserialize_with = "Selector::from_expressions")]
    match_fields: Selector,
}

impl std::fmt::Display for NodeTerm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [&self.match_expressions, &self.match_fields].map(ToString::to_string);
        f.write_str(parts.join(",").trim_matches(','))
    }
}

/// A pod's hard rules about nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub selector: Selector,
    pub terms: Vec<NodeTerm>,
    pub tolerations: Vec<Toleration>,
}

/// The field by which a node affinity names a node.
const NAME_FIELD: &str = "metadata.name";

impl Placement {
    /// Whether the scheduler could put the pod on this node, if it had room.
    pub fn admits(&self, node: &Node) -> bool {
        self.selects(node) && !self.is_cordoned_from(node) && self.untolerated(node).next().is_none()
    }

    /// Whether the node matches the pod's `nodeSelector` and required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(&node.meta.labels)
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.matches(node)))
    }

    /// Whether the node is cordoned and the pod does not tolerate that.
    pub fn is_cordoned_from(&self, node: &Node) -> bool {
        node.spec.unschedulable
            && !self.tolerates(&Taint {
                key: "node.kubernetes.io/unschedulable".into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            })
    }

    /// The node's taints that keep the pod away.
    pub fn untolerated<'a>(&self, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
        node.spec.taints.iter().filter(|taint| &*taint.effect != "PreferNoSchedule" && !self.tolerates(taint))
    }

    /// The one node that the node affinity names, as that of a DaemonSet's pod does.
    pub fn named_node(&self) -> Option<&str> {
        let mut names = self.terms.iter().map(|term| term.match_fields.only_value(NAME_FIELD));
        let first = names.next()??;
        names.all(|name| name == Some(first)).then_some(first)
    }

    /// Whether a toleration compares numbers (`Lt` or `Gt`), which the scheduler does only behind a feature gate.
    pub fn has_numeric_toleration(&self) -> bool {
        self.tolerations.iter().any(|toleration| matches!(&*toleration.operator, "Lt" | "Gt"))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers(taint))
    }
}

impl NodeTerm {
    fn matches(&self, node: &Node) -> bool {
        self.matches_labels(&node.meta.labels)
            && self.match_fields.matches_with(|field| (field == NAME_FIELD).then_some(&*node.meta.name))
    }

    /// Leaves out `matchFields`, as the scheduler does for a volume's node affinity. An empty term matches nothing.
    pub(super) fn matches_labels(&self, labels: &Labels) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty()) && self.match_expressions.matches(labels)
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        let numbers = || taint.value.parse::<i64>().ok().zip(self.value.parse::<i64>().ok());
        let covers_value = match &*self.operator {
            "Exists" => true,
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            _ => self.value == taint.value,
        };
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && covers_value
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
