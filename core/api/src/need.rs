//! The two contracts between vertical scaling and the node autoscaler. The updater states a [`Need`] on a VPA, and the
//! node autoscaler states its [`Offer`] in a ConfigMap. Both expire, so a writer that has gone leaves nothing in force.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::annotations::NEEDS_ROOM;
use crate::duration::{after, elapsed};
use crate::slim::{Node, Pod, Taint};
use crate::vpa::Vpa;
use crate::{Amount, ByResource, Quantity, Resource};

/// The ConfigMap, in podfit's namespace, that holds the [`Offer`].
pub const OFFER_CONFIG_MAP: &str = "podfit-node-groups";
/// The key in that ConfigMap.
pub const OFFER_KEY: &str = "offer.json";

/// The pods that the updater would evict if their replacements had room.
///
/// It names no sizes. The node autoscaler works them out as the webhook will, so a tenant who writes this annotation by
/// hand gets no more room than their pods could use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub until: Timestamp,
    /// Each pod's UID, by its name.
    pub pods: BTreeMap<String, String>,
}

impl Need {
    pub const LIFETIME: Duration = Duration::from_secs(10 * 60);
    /// A larger workload states the rest when these have moved.
    pub const MOST_PODS: usize = 100;

    /// The VPA's need, unless it has none, or one that has expired or cannot be read.
    pub fn of(vpa: &Vpa, now: Timestamp) -> Option<Self> {
        let need: Self = serde_json::from_str(vpa.metadata.annotations.as_ref()?.get(NEEDS_ROOM)?).ok()?;
        // Twice the lifetime allows for clocks that differ.
        (now < need.until && elapsed(now, need.until) <= 2 * Self::LIFETIME).then_some(need)
    }

    /// What the annotation should be for these pods. It stays equal to `stated` while that names the same pods and has
    /// half its lifetime left, so a caller that writes only changes writes seldom.
    pub fn renewed<'a>(stated: Option<Self>, pods: impl IntoIterator<Item = &'a Pod>, now: Timestamp) -> Option<Self> {
        let all: BTreeMap<_, _> = pods.into_iter().map(|pod| (&pod.meta.name, &pod.meta.uid)).collect();
        let pods: BTreeMap<_, _> =
            all.into_iter().take(Self::MOST_PODS).map(|(name, uid)| (name.to_string(), uid.to_string())).collect();
        match stated {
            _ if pods.is_empty() => None,
            Some(stated) if stated.pods == pods && elapsed(now, stated.until) > Self::LIFETIME / 2 => Some(stated),
            _ => Some(Self { until: after(now, Self::LIFETIME), pods }),
        }
    }

    pub fn names(&self, pod: &Pod) -> bool {
        self.pods.get(&*pod.meta.name).is_some_and(|uid| **uid == *pod.meta.uid)
    }
}

/// The nodes that the node autoscaler can add.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub until: Timestamp,
    pub groups: Vec<OfferedGroup>,
}

/// What a new node of one group would be like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OfferedGroup {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Each as `key=value:Effect`.
    pub taints: Vec<String>,
    /// Allocatable CPU and memory, less what DaemonSets and static pods take.
    pub room: ByResource<Quantity>,
    /// Why the group cannot grow now, such as "it is at its maximum of 10 nodes".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

impl Offer {
    pub const LIFETIME: Duration = Duration::from_secs(3600);

    /// Reads the `data` of the ConfigMap.
    pub fn read(data: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(data.get(OFFER_KEY)?).ok()
    }

    /// The groups whose labels and taints admit the pod. There are none once the offer has expired.
    pub fn groups_for<'a>(&'a self, pod: &'a Pod, now: Timestamp) -> impl Iterator<Item = &'a OfferedGroup> {
        self.groups.iter().filter(move |group| now < self.until && pod.traits.placement.admits(&group.node()))
    }
}

impl OfferedGroup {
    pub fn room(&self) -> ByResource<Amount> {
        ByResource::from_fn(|resource| self.room[resource].amount())
    }

    pub fn holds(&self, needs: ByResource<Amount>) -> bool {
        Resource::ALL.into_iter().all(|resource| needs[resource] <= self.room[resource].amount())
    }

    fn node(&self) -> Node {
        let mut node = Node::default();
        node.meta.labels = self.labels.iter().collect();
        node.spec.taints = self.taints.iter().filter_map(|text| parse_taint(text)).collect();
        node
    }
}

/// Reads `key=value:Effect` or `key:Effect`.
pub fn parse_taint(text: &str) -> Option<Taint> {
    let (pair, effect) = text.trim().rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let is_valid = !key.is_empty() && matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute");
    is_valid.then(|| Taint { key: key.into(), value: value.into(), effect: effect.into() })
}

pub fn spell_taint(taint: &Taint) -> String {
    format!("{}={}:{}", taint.key, taint.value, taint.effect)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn minute(minute: u64) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, Duration::from_secs(60 * minute))
    }

    #[test]
    fn a_need_is_renewed_at_half_its_lifetime_and_then_expires() {
        let pod: Pod = from_value(json!({ "metadata": { "name": "a", "uid": "1" } })).unwrap();
        let first = Need::renewed(None, [&pod], minute(0));
        let text = r#"{"until":"1970-01-01T00:10:00Z","pods":{"a":"1"}}"#;
        assert_eq!(serde_json::to_string(&first).unwrap(), text);
        assert_eq!(Need::renewed(first.clone(), [&pod], minute(4)), first);
        assert_eq!(Need::renewed(first.clone(), [&pod], minute(6)).unwrap().until, minute(16));
        assert_eq!(Need::renewed(first.clone(), [], minute(1)), None);

        let spec = json!({ "targetRef": { "kind": "Deployment", "name": "a" } });
        let vpa = from_value(json!({ "metadata": { "annotations": { NEEDS_ROOM: text } }, "spec": spec })).unwrap();
        assert_eq!(Need::of(&vpa, minute(9)), first);
        assert_eq!(Need::of(&vpa, minute(10)), None);
    }

    #[test]
    fn a_group_is_offered_only_to_pods_that_it_admits() {
        let room = json!({ "cpu": "2", "memory": "1Gi" });
        let group = |name, taints| json!({ "name": name, "labels": {}, "taints": taints, "room": room });
        let groups = [group("plain", json!([])), group("gpu", json!(["gpu=:NoSchedule"]))];
        let offer: Offer = from_value(json!({ "until": minute(60), "groups": groups })).unwrap();
        let pod = Pod::default();
        assert_eq!(offer.groups_for(&pod, minute(0)).map(|group| &*group.name).collect::<Vec<_>>(), ["plain"]);
        assert_eq!(offer.groups_for(&pod, minute(60)).count(), 0);
    }
}
