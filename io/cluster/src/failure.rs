//! What a failed call to the API server means.
//!
//! A status code alone says little. 403 is the answer of a LimitRange, but also of RBAC, of a terminating namespace, of an
//! admission plugin that is still starting, and of a proxy. So only the refusals that are known to judge the change itself
//! count as a verdict, and all others are transient.

use kube::core::Status;

/// What LimitRanger and ResourceQuota say when they refuse amounts.
const VERDICTS: [&str; 5] = [
    "exceeded quota: ",
    "failed quota: ",
    " usage per Container is ",
    " usage per Pod is ",
    " max limit to request ratio per ",
];
/// The causes with which PodResizeValidator refuses a resize that the pod's node can never make.
const NODE_VERDICTS: [&str; 2] = ["NodeCapacity", "UnsupportedPlatform"];
/// What an admission policy says when it could not be evaluated.
const BROKEN_POLICY: [&str; 3] = ["failed to configure policy", "failed to configure binding", "' resulted in error: "];

/// Why a write was not made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The object has changed or gone since it was read.
    Outdated,
    /// Kubernetes' own rules refuse this change: validation, a LimitRange, a quota, or the size of the node.
    Refused(String),
    /// An admission webhook or policy denied it. That may be a rule on sizes, or a change freeze that ends in a minute.
    /// It is a verdict only when it lasts.
    Denied(String),
    /// It did not happen this time, for a cause that says nothing about the change.
    Transient(String),
    /// It may have happened.
    Unknown(String),
}

impl Failure {
    /// The failure of a call that comes before the change itself, which therefore was neither made nor refused.
    pub fn before_the_change(self) -> Self {
        match self {
            Self::Refused(cause) | Self::Denied(cause) | Self::Unknown(cause) => Self::Transient(cause),
            Self::Outdated | Self::Transient(_) => self,
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&kube::Error> for Failure {
    fn from(error: &kube::Error) -> Self {
        let cause = cause(error);
        let kube::Error::Api(status) = error else { return Self::Unknown(cause) };
        match status.code {
            401 | 429 => Self::Transient(cause),
            400..500 if is_denial(status) => Self::Denied(cause),
            400..500 if is_outdated(status) => Self::Outdated,
            400..500 if is_verdict(status) => Self::Refused(cause),
            400..500 => Self::Transient(cause),
            _ => Self::Unknown(cause),
        }
    }
}

fn is_denial(status: &Status) -> bool {
    let says = |words: &str| status.message.contains(words);
    let by_webhook = says("admission webhook \"") && says("\" denied the request");
    let by_policy = says("' denied request: ") && !BROKEN_POLICY.into_iter().any(says);
    by_webhook || by_policy
}

fn is_outdated(status: &Status) -> bool {
    // A 404 that names no object is about the path: a subresource is turned off, or a proxy has lost its route.
    let names_an_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
    match status.reason.as_str() {
        "Conflict" => true,
        "NotFound" => names_an_object,
        "Invalid" => status.message.contains("metadata.uid: Invalid value"),
        _ => false,
    }
}

fn is_verdict(status: &Status) -> bool {
    let says = |words: &str| status.message.contains(words);
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match status.reason.as_str() {
        "Invalid" => says("\" is invalid: "),
        "Forbidden" => VERDICTS.into_iter().any(says) || causes.any(|cause| NODE_VERDICTS.contains(&&*cause.reason)),
        _ => false,
    }
}

/// Whether RBAC refused the call. The API server gives such a refusal no reason of its own, only its wording.
pub fn is_rbac_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403 && status.message.contains("\" cannot "))
}

/// The HTTP status with which the API server refused a call, if it answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// A failed call's cause in one line: the API server's message, or the innermost error.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.message.trim().is_empty() => format!("HTTP status {}", status.code),
        kube::Error::Api(status) => status.message.trim().to_owned(),
        _ => anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The reason that kube gives to a reply whose body is not a Status.
    const NOT_A_STATUS: &str = "Failed to parse error data";

    fn class(code: u16, reason: &str, message: &str, details: Value) -> &'static str {
        let status = json!({ "code": code, "reason": reason, "message": message, "details": details });
        match Failure::from(kube::Error::Api(serde_json::from_value(status).unwrap())) {
            Failure::Outdated => "outdated",
            Failure::Refused(_) => "refused",
            Failure::Denied(_) => "denied",
            Failure::Transient(_) => "transient",
            Failure::Unknown(_) => "unknown",
        }
    }

    #[test]
    fn only_a_known_rule_on_the_change_is_a_verdict() {
        let policy = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request:";
        for (code, reason, message, expected) in [
            (422, "Invalid", "Pod \"a\" is invalid: spec: Pod QOS Class may not change", "refused"),
            (403, "Forbidden", "pods \"a\" is forbidden: exceeded quota: q", "refused"),
            (403, "Forbidden", "maximum cpu usage per Container is 1, but limit is 2", "refused"),
            (403, "Forbidden", "memory max limit to request ratio per Pod is 2, but provided ratio is 3", "refused"),
            (403, "", "admission webhook \"x\" denied the request: pods cannot be resized", "denied"),
            (400, "", "admission webhook \"x\" denied the request: exceeded quota: q", "denied"),
            (422, "Invalid", &format!("{policy} too large"), "denied"),
            (422, "Invalid", &format!("{policy} failed to configure binding: no params found"), "transient"),
            (422, "Invalid", &format!("{policy} expression 'a' resulted in error: no such key"), "transient"),
            (429, "", "admission webhook \"x\" denied the request: busy", "transient"),
            (400, "BadRequest", "admission webhook \"x\" does not support dry run", "transient"),
            (403, "Forbidden", "User \"u\" cannot patch resource \"pods/resize\"", "transient"),
            (403, "Forbidden", "status unknown for quota: q", "transient"),
            (403, "Forbidden", "pods \"a\" is forbidden: not yet ready to handle request", "transient"),
            (
                403,
                "Forbidden",
                "unable to create new content in namespace n because it is being terminated",
                "transient",
            ),
            (403, "Forbidden", "pods \"a\" is forbidden: failed to get node \"n\"", "transient"),
            (400, NOT_A_STATUS, "<html>Bad Request</html>", "transient"),
            (403, NOT_A_STATUS, "blocked", "transient"),
            (404, NOT_A_STATUS, "no route", "transient"),
            (422, NOT_A_STATUS, "unprocessable", "transient"),
            (404, "NotFound", "the server could not find the requested resource", "transient"),
            (401, "Unauthorized", "Unauthorized", "transient"),
            (429, "TooManyRequests", "too many requests", "transient"),
            (409, "Conflict", "the object has been modified", "outdated"),
            (422, "Invalid", "Pod \"a\" is invalid: metadata.uid: Invalid value: \"1\"", "outdated"),
            (500, "InternalError", "failed calling webhook \"x\": connection refused", "unknown"),
            (504, "Timeout", "timeout", "unknown"),
        ] {
            assert_eq!(class(code, reason, message, json!({})), expected, "{message}");
        }
        assert_eq!(class(404, "NotFound", "pods \"a\" not found", json!({ "name": "a" })), "outdated");
        assert_eq!(class(403, "Forbidden", "no room", json!({ "causes": [{ "reason": "NodeCapacity" }] })), "refused");
    }
}
