//! What podfit asked of the API server, from the API server's own audit log.

use std::path::Path;

use serde_json::{Value, json};

use crate::Object;

/// One finished request by a ServiceAccount.
#[derive(Debug, Clone)]
pub struct Call {
    /// The ServiceAccount's name, such as `podfit-updater`.
    pub account: String,
    pub verb: String,
    /// The plural, with any subresource: `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    pub at: jiff::Timestamp,
}

impl Call {
    /// Whether the call changed something: a write that succeeded and was no dry run.
    pub fn wrote(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && self.code < 300 && !self.uri.contains("dryRun=")
    }
}

/// The control plane and the testbed act as administrators, so this leaves only podfit's calls.
pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    })
}

/// The calls whose log line contains `text`, which spares parsing the others.
pub(crate) fn read(log: &Path, text: &str) -> Vec<Call> {
    let log = std::fs::read_to_string(log).unwrap_or_default();
    // The last line may be half written.
    log.lines().filter(|line| line.contains(text)).filter_map(|line| parse(&serde_json::from_str(line).ok()?)).collect()
}

fn parse(event: &Value) -> Option<Call> {
    let object = &event["objectRef"];
    let resource = format!("{}/{}", object["resource"].text(), object["subresource"].text());
    Some(Call {
        account: event["user"]["username"].text().rsplit(':').next()?.into(),
        verb: event["verb"].text().into(),
        resource: resource.trim_end_matches('/').into(),
        namespace: object["namespace"].text().into(),
        name: object["name"].text().into(),
        uri: event["requestURI"].text().into(),
        code: event["responseStatus"]["code"].as_u64()?.try_into().ok()?,
        at: event["requestReceivedTimestamp"].text().parse().ok()?,
    })
}
