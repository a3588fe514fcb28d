//! Telling a workload's pods from others when only their series are left.

use std::collections::{BTreeMap, BTreeSet};

use podfit_advice::VpaView;
use podfit_api::Selector;
use podfit_api::slim::Owner;

/// What Kubernetes makes hashes and random suffixes of. It has no vowels, so `web-canary-…` is no pod of `web`.
const GENERATED: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// A generated name keeps this much of its stem, and then has five random characters.
const STEM: usize = 58;

/// Whose usage to read.
#[derive(Debug)]
pub struct Target {
    pub namespace: String,
    /// A regular expression for its pods' names, from [`name_pattern`].
    pub pattern: String,
    /// Its pods' labels.
    pub selector: Option<Selector>,
}

impl Target {
    /// How to find a VPA's pods. The pods of a custom kind are assumed to be named like those that it has now, so there
    /// is no answer while it has none.
    pub fn of(view: &VpaView) -> Option<Self> {
        let reference = &view.vpa.spec.target_ref;
        let patterns: BTreeSet<_> = if reference.is_built_in() {
            [name_pattern(&reference.kind, &reference.name)].into()
        } else {
            let owners = view.pods.iter().filter_map(|pod| pod.meta.owner.as_ref());
            let pattern = |owner: &Owner| match (&*owner.kind, owner.name.rsplit_once('-')) {
                ("ReplicaSet", Some((parent, _))) => name_pattern("Deployment", parent),
                (kind, _) => name_pattern(kind, &owner.name),
            };
            owners.map(pattern).collect()
        };
        (!patterns.is_empty()).then(|| Self {
            namespace: view.vpa.ns().into(),
            pattern: Vec::from_iter(patterns).join("|"),
            selector: view.workload.and_then(|workload| workload.selector.clone()),
        })
    }
}

/// A regular expression for the names that a controller of this kind and name gives its pods.
pub fn name_pattern(kind: &str, name: &str) -> String {
    let literal = |text: &str| -> String {
        text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
    };
    let middle = match kind {
        "Pod" => return literal(name),
        "StatefulSet" => return format!("{}-[0-9]+", literal(name)),
        "Deployment" => format!("{GENERATED}{{6,10}}-"),
        "CronJob" => "[0-9]{8,}-([0-9]+-)?".into(),
        "Job" => "([0-9]+-)?".into(),
        _ => String::new(),
    };
    let whole = format!("{}-{middle}{GENERATED}{{5}}", literal(name));
    if name.len() + 12 <= STEM {
        return whole;
    }
    let stem: String = format!("{name}-").chars().take(STEM).collect();
    format!("{whole}|{}({GENERATED}|[013-]){{{}}}", literal(&stem), STEM + 5 - stem.chars().count())
}

/// A series selector with one more matcher, and without the range that upstream needs it to have.
pub fn with_matcher(selector: &str, matcher: &str) -> String {
    let selector = selector.trim();
    let selector = selector.strip_suffix(']').and_then(|open| open.rsplit_once('[')).map_or(selector, |(bare, _)| bare);
    match selector.split_once('{') {
        Some((metric, matchers)) => format!("{metric}{{{matcher},{matchers}"),
        None => format!("{selector}{{{matcher}}}"),
    }
}

/// Whether a series' labels are those of a selected pod. There, `app.kubernetes.io/name` is
/// `<prefix>app_kubernetes_io_name`.
pub fn selects(selector: &Selector, prefix: &str, labels: &BTreeMap<String, String>) -> bool {
    selector.matches_with(|key| {
        let sanitised = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        labels.get(&format!("{prefix}{sanitised}")).map(String::as_str)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_its_pattern() {
        assert_eq!(name_pattern("StatefulSet", "db.eu|.*"), r"db\.eu\|\.\*-[0-9]+");
    }

    #[test]
    fn a_matcher_goes_into_any_form_of_selector() {
        for (selector, expected) in [
            ("up", r#"up{ns="a"}"#),
            (r#"up{job=~"[ab]"}"#, r#"up{ns="a",job=~"[ab]"}"#),
            (r#"kube_pod_labels{job="x"}[8d]"#, r#"kube_pod_labels{ns="a",job="x"}"#),
        ] {
            assert_eq!(with_matcher(selector, r#"ns="a""#), expected);
        }
    }

    #[test]
    fn a_selector_matches_labels_that_prometheus_has_respelt() {
        let labels = BTreeMap::from([("label_app_kubernetes_io_name".into(), "web".into())]);
        assert!(selects(&"app.kubernetes.io/name=web".parse().unwrap(), "label_", &labels));
        assert!(!selects(&"app.kubernetes.io/name=db".parse().unwrap(), "label_", &labels));
    }
}
