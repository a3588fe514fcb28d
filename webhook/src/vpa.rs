//! The verdict on a VerticalPodAutoscaler that is being created or changed.

use podfit_api::vpa::{Findings, Gates, Vpa, validate};
use podfit_cluster::NamespaceIndex;
use podfit_sizing::policy_conflicts;
use serde_json::{Value, json};

use crate::patch::Patch;
use crate::review::{Refusal, Verdict};

/// Refuses a VPA with all its faults, or admits it with warnings and with the default update mode written out.
pub fn review(space: &NamespaceIndex, new: &Value, old: Option<&Value>, gates: Gates) -> Verdict {
    let (vpa, old) = (read(new), old.map(read));
    let Findings { errors, mut warnings } = match (&vpa, &old) {
        (Ok(vpa), _) => validate(vpa, old.as_ref().and_then(|old| old.as_ref().ok()), gates),
        // An object that was stored with this fault must stay editable, if only to remove a finalizer.
        (Err(fault), Some(Err(old))) if fault == old => Findings { warnings: vec![fault.clone()], errors: Vec::new() },
        (Err(fault), _) => Findings { errors: vec![fault.clone()], warnings: Vec::new() },
    };
    warnings.extend(vpa.iter().flat_map(|vpa| policy_conflicts(space, vpa)));
    if !errors.is_empty() {
        return Verdict { warnings, ..Refusal::Invalid(errors).into() };
    }
    let patch = match vpa {
        Ok(vpa) if vpa.spec.update_policy.is_none() => {
            Patch::setting(&["spec", "updatePolicy"], json!({ "updateMode": "Recreate" }))
        }
        _ => Patch::default(),
    };
    Verdict { warnings, ..patch.into() }
}

/// The API server checks the schema only after this webhook, so anything at all can arrive here.
fn read(json: &Value) -> Result<Vpa, String> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        if path.to_lowercase().ends_with("mode") && cause.contains("boolean `false`") {
            format!("{path}: YAML reads a bare Off as false; write \"Off\" in quotes")
        } else {
            format!("{path}: {cause}")
        }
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
            Some(Refusal::Invalid(faults)) => faults.join("\n"),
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
