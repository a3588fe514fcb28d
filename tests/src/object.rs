//! Reading Kubernetes objects that are held as JSON. CPU is in millicores and memory in bytes throughout.

use serde_json::Value;

/// A mebibyte.
pub const MI: i64 = 1 << 20;
/// A gibibyte.
pub const GI: i64 = 1 << 30;

/// A quantity of `cpu` in millicores, or of anything else in whole units, rounded up.
#[track_caller]
pub fn quantity(resource: &str, text: &str) -> i64 {
    const SUFFIXES: [(&str, f64); 11] = [
        ("Ki", 1024.0),
        ("Mi", MI as f64),
        ("Gi", GI as f64),
        ("Ti", 1024.0 * GI as f64),
        ("n", 1e-9),
        ("u", 1e-6),
        ("m", 1e-3),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
    ];
    let scaled = SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
    let (number, scale) = scaled.unwrap_or((text, 1.0));
    let Ok(number) = number.parse::<f64>() else { panic!("{text:?} is not a quantity") };
    let unit = if resource == "cpu" { 1000.0 } else { 1.0 };
    // The slack keeps a rounding error in the product from counting as a fraction.
    (number * scale * unit - 1e-6).ceil() as i64
}

/// Accessors for the fields that tests read most.
pub trait Object {
    /// The elements of an array; none for anything else.
    fn items(&self) -> &[Value];
    /// The text of a string; empty for anything else.
    fn text(&self) -> &str;
    /// The element of an array whose `key` is `value`, or null.
    fn find(&self, key: &str, value: &str) -> &Value;
    /// An entry of a resource list.
    fn amount(&self, resource: &str) -> Option<i64>;
    /// `metadata.name`.
    fn name(&self) -> &str;
    /// `metadata.uid`.
    fn uid(&self) -> &str;
    /// An annotation's value.
    fn annotation(&self, key: &str) -> Option<&str>;
    /// The status condition of this type, or null.
    fn condition(&self, kind: &str) -> &Value;
    /// Whether the condition of this type is `True`.
    fn is(&self, condition: &str) -> bool;
    /// A pod's container or init container, or null.
    fn container(&self, name: &str) -> &Value;
    /// The status of a pod's container or init container, or null.
    fn container_status(&self, name: &str) -> &Value;
    /// A request in a pod's spec.
    fn request(&self, container: &str, resource: &str) -> Option<i64>;
    /// A limit in a pod's spec.
    fn limit(&self, container: &str, resource: &str) -> Option<i64>;
    /// The request that a container runs with, which follows the spec once a resize is done.
    fn running_request(&self, container: &str, resource: &str) -> Option<i64>;
    /// How often a container has been restarted.
    fn restarts(&self, container: &str) -> i64;
    /// A VPA's recommendation for a container, or null.
    fn recommendation(&self, container: &str) -> &Value;
    /// A VPA's target for a container.
    fn target(&self, container: &str, resource: &str) -> Option<i64>;
}

impl Object for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn find(&self, key: &str, value: &str) -> &Value {
        self.items().iter().find(|item| item[key] == value).unwrap_or(&Value::Null)
    }

    fn amount(&self, resource: &str) -> Option<i64> {
        match &self[resource] {
            Value::String(text) => Some(quantity(resource, text)),
            Value::Number(number) => Some(quantity(resource, &number.to_string())),
            _ => None,
        }
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].find("type", kind)
    }

    fn is(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    fn container(&self, name: &str) -> &Value {
        let regular = self["spec"]["containers"].find("name", name);
        if regular.is_null() { self["spec"]["initContainers"].find("name", name) } else { regular }
    }

    fn container_status(&self, name: &str) -> &Value {
        let regular = self["status"]["containerStatuses"].find("name", name);
        if regular.is_null() { self["status"]["initContainerStatuses"].find("name", name) } else { regular }
    }

    fn request(&self, container: &str, resource: &str) -> Option<i64> {
        self.container(container)["resources"]["requests"].amount(resource)
    }

    fn limit(&self, container: &str, resource: &str) -> Option<i64> {
        self.container(container)["resources"]["limits"].amount(resource)
    }

    fn running_request(&self, container: &str, resource: &str) -> Option<i64> {
        self.container_status(container)["resources"]["requests"].amount(resource)
    }

    fn restarts(&self, container: &str) -> i64 {
        self.container_status(container)["restartCount"].as_i64().unwrap_or(0)
    }

    fn recommendation(&self, container: &str) -> &Value {
        self["status"]["recommendation"]["containerRecommendations"].find("containerName", container)
    }

    fn target(&self, container: &str, resource: &str) -> Option<i64> {
        self.recommendation(container)["target"].amount(resource)
    }
}
