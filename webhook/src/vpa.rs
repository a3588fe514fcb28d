//! The verdict on a VerticalPodAutoscaler that is being created or changed.

use podfit_api::vpa::{Fault, Gates, Validation, Vpa};
use podfit_cluster::NamespaceIndex;
use podfit_sizing::policy_conflicts;
use serde_json::{Value, json};

use crate::patch::Patch;
use crate::review::{Refusal, Verdict};

/// Refuses a VPA with all its faults, or admits it with warnings and with the default update mode written out.
pub fn review(space: &NamespaceIndex, new: &Value, old: Option<&Value>, gates: Gates) -> Verdict {
    let old = old.map(read);
    let vpa = match read(new) {
        Ok(vpa) => vpa,
        Err(fault) => return review_unreadable(fault, old.and_then(Result::err)),
    };
    let Validation { faults, mut warnings } = Validation::of(&vpa, old.and_then(Result::ok).as_ref(), gates);
    warnings.extend(policy_conflicts(space, &vpa));
    let mut verdict = Verdict { warnings, ..Verdict::default() };
    if !faults.is_empty() {
        verdict.refusal = Some(Refusal::Invalid(faults));
    } else if vpa.spec.update_policy.is_none() {
        verdict.patch = Patch::setting(&["spec", "updatePolicy"], json!({ "updateMode": "Recreate" }));
    }
    verdict
}

fn review_unreadable(fault: Fault, old_fault: Option<Fault>) -> Verdict {
    let warnings = vec![fault.to_string()];
    if old_fault.as_ref() == Some(&fault) {
        // An object that was stored with this fault must stay editable, if only to remove a finalizer.
        Verdict { warnings, ..Verdict::default() }
    } else if fault.rule.contains("is not a quantity") || fault.rule.contains("expected a quantity") {
        // Upstream's message names no field, and Helm prints only the message and the warnings.
        Verdict { warnings, ..Refusal::BadQuantity(fault).into() }
    } else {
        Refusal::Invalid(vec![fault]).into()
    }
}

/// The API server checks the schema only after this webhook, so anything at all can arrive here.
fn read(json: &Value) -> Result<Vpa, Fault> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let mut fault = Fault { field: error.path().to_string(), rule: error.inner().to_string() };
        if fault.field.to_lowercase().ends_with("mode") && fault.rule.contains("boolean `false`") {
            fault.rule = "YAML reads a bare Off as false; write \"Off\" in quotes".into();
        }
        fault
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vpa(mut spec: Value) -> Value {
        spec["targetRef"] = json!({ "kind": "Deployment", "name": "web" });
        json!({ "metadata": { "name": "web" }, "spec": spec })
    }

    fn faults(new: &Value, old: Option<&Value>) -> String {
        match review(&NamespaceIndex::default(), new, old, Gates::default()).refusal {
            Some(Refusal::Invalid(faults)) => faults.iter().map(|fault| format!("{fault}\n")).collect(),
            Some(Refusal::BadQuantity(fault)) => format!("a bad quantity at {fault}"),
            _ => String::new(),
        }
    }

    #[test]
    fn what_cannot_be_read_is_refused_by_its_field() {
        let policy = |policy: Value| json!({ "resourcePolicy": { "containerPolicies": [policy] } });
        for (spec, expected) in [
            (json!({ "updatePolicy": { "updateMode": false } }), "spec.updatePolicy.updateMode: YAML reads a bare Off"),
            (json!({ "updatePolicy": { "updateMode": "recreate" } }), "expected one of `Off`, `Initial`, `Recreate`"),
            (policy(json!({ "mode": false })), "containerPolicies[0].mode: YAML reads a bare Off"),
            (policy(json!({ "maxAllowed": { "memory": "2GB" } })), "containerPolicies[0].maxAllowed"),
            (policy(json!({ "oomBumpUpRatio": "not-a-number" })), "a bad quantity at spec.resourcePolicy"),
            (policy(json!({ "oomMinBumpUp": true })), "a bad quantity at spec.resourcePolicy"),
        ] {
            let faults = faults(&vpa(spec), None);
            assert!(faults.contains(expected), "{faults}");
        }
    }

    #[test]
    fn an_object_that_was_stored_unreadable_can_be_edited_but_a_good_one_cannot_be_spoilt() {
        let bad = vpa(json!({ "updatePolicy": { "updateMode": "Sometimes" } }));
        let verdict = review(&NamespaceIndex::default(), &bad, Some(&bad), Gates::default());
        assert_eq!((verdict.refusal, verdict.warnings.len()), (None, 1));
        assert_ne!(faults(&bad, Some(&vpa(json!({})))), "");
    }
}
