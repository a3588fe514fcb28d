//! Whether the webhook works, as its Lease tells. An eviction is useful only if the webhook will size the replacement.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use podfit_api::duration::{elapsed, readable};

use crate::failure::cause;

/// Upstream's name for the Lease.
pub const DEFAULT_NAME: &str = "vpa-admission-controller";
/// For how long after its last renewal the Lease is fresh, unless the updater's flag says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The time since a Lease was made or last renewed, by its holder's clock against this one. Elections never go by it.
pub fn lease_age(lease: &Lease, now: Timestamp) -> Duration {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()).map(|time| time.0);
    let made = lease.metadata.creation_timestamp.as_ref().map(|time| time.0);
    elapsed(renewed.max(made).unwrap_or_default(), now)
}

/// Why the Lease does not show that the webhook works, or `None` if it does. `name` is for the message.
pub fn fault(name: &str, lease: Option<&Lease>, timeout: Duration, now: Timestamp) -> Option<String> {
    let fault = match lease {
        None => "does not exist; check that the webhook runs and that the API server reaches it".into(),
        Some(lease) if lease_age(lease, now) <= timeout => return None,
        Some(_) => format!("has not been renewed for over {}; run kubectl podfit doctor", readable(timeout)),
    };
    Some(format!("the webhook's Lease {name} {fault}"))
}

/// Reads the Lease, and returns its [`fault`].
pub async fn read_fault(client: &Client, namespace: &str, name: &str, timeout: Duration) -> Option<String> {
    let full_name = format!("{namespace}/{name}");
    match Api::<Lease>::namespaced(client.clone(), namespace).get_opt(name).await {
        Ok(lease) => fault(&full_name, lease.as_ref(), timeout, Timestamp::now()),
        Err(error) => Some(format!("the webhook's Lease {full_name} cannot be read: {}", cause(&error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_fresh_until_its_timeout() {
        let lease = serde_json::json!({ "metadata": {}, "spec": { "renewTime": "2030-01-01T00:00:00.000000Z" } });
        let lease: Lease = serde_json::from_value(lease).unwrap();
        let at = |lease, now: &str| fault("a/b", lease, DEFAULT_TIMEOUT, now.parse().unwrap());
        assert_eq!(at(Some(&lease), "2030-01-01T00:01:00Z"), None);
        assert!(at(Some(&lease), "2030-01-01T00:01:01Z").unwrap().contains("a/b has not been renewed"));
        assert!(at(None, "2030-01-01T00:00:00Z").unwrap().contains("does not exist"));
    }
}
