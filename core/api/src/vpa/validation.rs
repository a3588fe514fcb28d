//! The rules for a VPA that its schema cannot express.

use super::{BoostType, ContainerPolicy, ControlledValues, StartupBoost, UpdateMode, Vpa};
use crate::{Amount, Resource};

/// Upstream's feature gates. All are on unless `--feature-gates` turns them off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gates {
    pub cpu_startup_boost: bool,
    pub in_place: bool,
    pub in_place_or_recreate: bool,
    pub per_vpa_config: bool,
}

impl Default for Gates {
    fn default() -> Self {
        Self { cpu_startup_boost: true, in_place: true, in_place_or_recreate: true, per_vpa_config: true }
    }
}

/// A field that breaks a rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {rule}")]
pub struct Fault {
    /// Its path, such as `spec.updatePolicy.minReplicas`.
    pub field: String,
    pub rule: String,
}

/// What is wrong with a VPA. A fault is a reason to refuse it, and a warning is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Validation {
    pub faults: Vec<Fault>,
    pub warnings: Vec<String>,
}

impl Validation {
    /// Checks a VPA. On an update, a fault that `old` already had is only a warning, so that an object that was once
    /// accepted can still be edited, and can still have a finalizer removed.
    pub fn of(vpa: &Vpa, old: Option<&Vpa>, gates: Gates) -> Self {
        let mut found = check(vpa, gates);
        if let Some(old) = old.map(|old| check(old, gates)) {
            let inherited = found.faults.extract_if(.., |fault| old.faults.contains(fault));
            found.warnings.extend(inherited.map(|fault| fault.to_string()));
        }
        found
    }

    fn require(&mut self, holds: bool, field: &str, rule: impl Into<String>) {
        if !holds {
            self.faults.push(Fault { field: field.into(), rule: rule.into() });
        }
    }
}

/// A [`Validation`] as lines of text. Each error starts with its field's path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// The same as [`Validation::of`], for a caller that only prints the result.
pub fn validate(vpa: &Vpa, old: Option<&Vpa>, gates: Gates) -> Findings {
    let Validation { faults, warnings } = Validation::of(vpa, old, gates);
    Findings { errors: faults.iter().map(Fault::to_string).collect(), warnings }
}

fn check(vpa: &Vpa, gates: Gates) -> Validation {
    let tuning = vpa.tuning();
    let annotation_fault = |(key, rule)| Fault { field: format!("metadata.annotations[{key}]"), rule };
    let faults = tuning.unreadable.into_iter().map(annotation_fault).collect();
    let mut found = Validation { faults, warnings: tuning.unknown };
    let spec = &vpa.spec;
    found.require(!spec.target_ref.kind.is_empty(), "spec.targetRef.kind", "is required");
    found.require(!spec.target_ref.name.is_empty(), "spec.targetRef.name", "is required");
    found.require(spec.recommenders.len() <= 1, "spec.recommenders", "may name at most one recommender");
    check_boost(&mut found, "spec.startupBoost", spec.startup_boost.as_ref(), gates);

    if let Some(policy) = &spec.update_policy {
        let path = "spec.updatePolicy.updateMode";
        match policy.update_mode {
            None => found.require(false, path, "is required when updatePolicy is set"),
            Some(UpdateMode::InPlace) => found.require(gates.in_place, path, gated("InPlace")),
            Some(UpdateMode::InPlaceOrRecreate) => {
                found.require(gates.in_place_or_recreate, path, gated("InPlaceOrRecreate"))
            }
            Some(UpdateMode::Auto) => {
                found
                    .warnings
                    .push("updateMode Auto is deprecated and acts as Recreate; use that or InPlaceOrRecreate".into());
            }
            Some(_) => {}
        }
        found.require(policy.min_replicas.is_none_or(|n| n > 0), "spec.updatePolicy.minReplicas", "must be at least 1");
        if let Some(seconds) = policy.evict_after_oom_seconds {
            let path = "spec.updatePolicy.evictAfterOOMSeconds";
            found.require(gates.per_vpa_config, path, gated("PerVPAConfig"));
            found.require(seconds >= 1, path, "must be at least 1");
        }
        let names = policy.eviction_requirements.iter().flat_map(|requirement| &requirement.resources);
        for name in names.filter(|name| Resource::named(name).is_none()) {
            found
                .warnings
                .push(format!("spec.updatePolicy.evictionRequirements: {name:?} is ignored; use cpu or memory"));
        }
    }
    for (index, policy) in vpa.container_policies().iter().enumerate() {
        let path = format!("spec.resourcePolicy.containerPolicies[{index}]");
        if !std::ptr::eq(vpa.policy(&policy.container_name), policy) {
            found
                .warnings
                .push(format!("{path} is ignored: an earlier policy has the name {:?}", policy.container_name));
        }
        check_container(&mut found, &path, policy, gates);
    }
    found
}

fn check_container(found: &mut Validation, path: &str, policy: &ContainerPolicy, gates: Gates) {
    let at = |field: &str| format!("{path}.{field}");
    found.require(!policy.container_name.is_empty(), &at("containerName"), "is required; use \"*\" for all containers");
    for (field, list) in [("minAllowed", &policy.min_allowed), ("maxAllowed", &policy.max_allowed)] {
        let Some(list) = list else { continue };
        for (resource, unit) in [(Resource::Cpu, "millicores"), (Resource::Memory, "bytes, such as 512Mi")] {
            let Some(quantity) = list.quantity(resource) else { continue };
            let path = at(&format!("{field}[{resource}]"));
            found.require(quantity.is_whole(resource), &path, format!("{quantity} must be a whole number of {unit}"));
            found.require(quantity.amount() >= Amount::ZERO, &path, format!("{quantity} must not be negative"));
        }
        found
            .warnings
            .extend(list.other.keys().map(|name| format!("{}[{name}] is ignored; use cpu or memory", at(field))));
    }
    for resource in Resource::ALL {
        if let Some((min, max)) = policy.min(resource).zip(policy.max(resource)) {
            let rule = format!("{} is below minAllowed, {}", resource.spell(max), resource.spell(min));
            found.require(max >= min, &at(&format!("maxAllowed[{resource}]")), rule);
        }
    }
    for name in policy.controlled_resources.iter().flatten() {
        found.require(
            Resource::named(name).is_some(),
            &at("controlledResources"),
            format!("{name:?} is not cpu or memory"),
        );
    }
    let limits_while_off = policy.is_off() && policy.controlled_values == Some(ControlledValues::RequestsAndLimits);
    found.require(!limits_while_off, &at("controlledValues"), "cannot be RequestsAndLimits when mode is Off");

    for (field, value, least) in [
        ("oomBumpUpRatio", policy.oom_bump_up_ratio.as_ref().map(|ratio| ratio.as_f64()), 1.0),
        ("oomMinBumpUp", policy.oom_min_bump_up.as_ref().map(|bytes| bytes.as_f64()), 0.0),
        ("memoryAggregationIntervalSeconds", policy.memory_aggregation_interval_seconds.map(f64::from), 1.0),
        ("memoryAggregationIntervalCount", policy.memory_aggregation_interval_count.map(|count| count as f64), 1.0),
    ] {
        let Some(value) = value else { continue };
        found.require(gates.per_vpa_config, &at(field), gated("PerVPAConfig"));
        found.require(value >= least, &at(field), format!("must be at least {least}"));
    }
    check_boost(found, &at("startupBoost"), policy.startup_boost.as_ref(), gates);
}

fn check_boost(found: &mut Validation, path: &str, boost: Option<&StartupBoost>, gates: Gates) {
    let Some(boost) = boost else { return };
    found.require(gates.cpu_startup_boost, path, gated("CPUStartupBoost"));
    let Some(cpu) = &boost.cpu else { return };
    match cpu.type_ {
        BoostType::Factor => {
            found.require(
                cpu.factor.is_some_and(|factor| factor >= 1),
                &format!("{path}.cpu.factor"),
                "must be at least 1",
            );
        }
        BoostType::Quantity => {
            let valid = cpu.quantity.as_ref().is_some_and(|q| q.is_whole(Resource::Cpu) && q.amount() >= Amount::ZERO);
            found.require(valid, &format!("{path}.cpu.quantity"), "must be a whole number of millicores, 0 or more");
        }
    }
    found.require(
        cpu.duration_seconds.is_none_or(|s| s >= 0),
        &format!("{path}.cpu.durationSeconds"),
        "must not be negative",
    );
}

fn gated(gate: &str) -> String {
    format!("needs the feature gate {gate}, which --feature-gates turns off")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn vpa(mut spec: Value) -> Vpa {
        spec["targetRef"] = json!({ "kind": "Deployment", "name": "web" });
        Vpa::new("web", serde_json::from_value(spec).unwrap())
    }

    fn policy(mut policy: Value) -> Vpa {
        policy["containerName"] = json!("*");
        vpa(json!({ "resourcePolicy": { "containerPolicies": [policy] } }))
    }

    #[test]
    fn each_fault_names_its_field() {
        for (vpa, field) in [
            (vpa(json!({ "updatePolicy": {} })), "updateMode"),
            (vpa(json!({ "updatePolicy": { "updateMode": "Off", "minReplicas": 0 } })), "minReplicas"),
            (vpa(json!({ "recommenders": [{ "name": "a" }, { "name": "b" }] })), "recommenders"),
            (vpa(json!({ "startupBoost": { "cpu": { "type": "Factor", "factor": 0 } } })), "cpu.factor"),
            (policy(json!({ "minAllowed": { "cpu": "0.1m" } })), "minAllowed[cpu]"),
            (policy(json!({ "maxAllowed": { "memory": "512m" } })), "maxAllowed[memory]"),
            (policy(json!({ "minAllowed": { "cpu": 2 }, "maxAllowed": { "cpu": "1" } })), "maxAllowed[cpu]"),
            (policy(json!({ "controlledResources": ["storage"] })), "controlledResources"),
            (policy(json!({ "mode": "Off", "controlledValues": "RequestsAndLimits" })), "controlledValues"),
            (policy(json!({ "oomBumpUpRatio": "0.5" })), "oomBumpUpRatio"),
        ] {
            let errors = validate(&vpa, None, Gates::default()).errors;
            assert!(matches!(&errors[..], [only] if only.contains(&format!("{field}: "))), "{field}: {errors:?}");
        }
    }

    #[test]
    fn a_gated_field_is_refused_unless_the_old_object_had_it() {
        let in_place = vpa(json!({ "updatePolicy": { "updateMode": "InPlace" } }));
        let off = Gates { in_place: false, ..Gates::default() };
        assert_eq!(validate(&in_place, None, Gates::default()), Findings::default());
        assert_eq!(validate(&in_place, None, off).errors.len(), 1);
        let updated = validate(&in_place, Some(&in_place), off);
        assert_eq!((updated.errors.len(), updated.warnings.len()), (0, 1));
    }

    #[test]
    fn what_is_ignored_draws_a_warning() {
        let found = validate(&policy(json!({ "minAllowed": { "Memory": "1Gi" } })), None, Gates::default());
        assert_eq!((found.errors.len(), found.warnings.len()), (0, 1));
    }
}
