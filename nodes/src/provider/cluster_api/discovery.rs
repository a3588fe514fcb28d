//! One `--node-group-auto-discovery` flag.

use std::str::FromStr;

use super::object::Object;

/// Pairs of a key and a value, all of which a group must match.
#[derive(Clone, Debug)]
pub struct Discovery(Vec<(String, String)>);

impl FromStr for Discovery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.trim().strip_prefix("clusterapi:").and_then(|parts| {
            let pair = |part: &str| part.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
            parts.split(',').filter(|part| !part.is_empty()).map(pair).collect()
        });
        parts.map(Self).ok_or("write clusterapi:KEY=VALUE,…, where a key is namespace, clusterName or a label")
    }
}

impl Discovery {
    pub(super) fn matches(&self, group: &Object) -> bool {
        self.0.iter().all(|(key, value)| match &**key {
            "namespace" => group.metadata.namespace == *value,
            "clusterName" => group.cluster_name() == value,
            label => group.metadata.labels.get(label) == Some(value),
        })
    }

    /// The namespace to watch, if every filter names the same one.
    pub(super) fn only_namespace(filters: &[Self]) -> Option<&str> {
        let mut named = filters.iter().map(|filter| filter.0.iter().find(|(key, _)| key == "namespace"));
        let first = named.next()??;
        named.all(|other| other == Some(first)).then_some(&first.1)
    }
}
