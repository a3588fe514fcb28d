//! Telling a workload's pods from others when only their series are left.

use std::collections::BTreeMap;

use podfit_api::Selector;

/// What Kubernetes makes hashes and random suffixes of. It has no vowels, so `web-canary-…` is no pod of `web`.
const GENERATED: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// A generated name keeps this much of its stem, and then has five random characters.
const STEM: usize = 58;

/// A regular expression for the names that a controller of this kind and name gives its pods.
pub fn name_pattern(kind: &str, name: &str) -> String {
    let literal = |text: &str| -> String {
        text.chars()
            .flat_map(|c| (c.is_ascii_punctuation() && c != '-').then_some('\\').into_iter().chain([c]))
            .collect()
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
