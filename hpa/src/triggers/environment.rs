//! The value that a variable has in the scaled container, worked out as the kubelet does it.
//!
//! `env` overrides `envFrom`, a later entry overrides an earlier one, and `$(OTHER)` in a value is an earlier variable.
//! Only the Secrets that the variable depends on are read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource};

use super::lookup::{Lookup, Store};

/// Each reference can double a value's length, so both of these are bounded.
const MOST_REFERENCES: usize = 64;
const LONGEST_VALUE: usize = 64 << 10;

/// The value of `name` in `container`, if it has one.
pub async fn variable(lookup: &mut Lookup<'_>, container: &Container, name: &str) -> Result<Option<String>> {
    let (entries, inherited) = dependencies(container.env.as_deref().unwrap_or_default(), name);
    let count = entries.len() + inherited.len();
    ensure!(count <= MOST_REFERENCES, "the variable {name} depends on more than {MOST_REFERENCES} others");
    let mut values = BTreeMap::new();
    for name in inherited {
        values.extend(inherit(lookup, container, name).await?.map(|value| (name, value)));
    }
    for entry in entries {
        let value = match &entry.value_from {
            Some(source) => fetch(lookup, &entry.name, source).await?,
            None => Some(expand(entry, &values)?),
        };
        values.extend(value.map(|value| (entry.name.as_str(), value)));
    }
    Ok(values.remove(name))
}

/// The entries that `name` depends on, in order, and the variables that only `envFrom` can give.
fn dependencies<'a>(env: &'a [EnvVar], name: &'a str) -> (Vec<&'a EnvVar>, BTreeSet<&'a str>) {
    let (mut entries, mut wanted) = (Vec::new(), BTreeSet::from([name]));
    for entry in env.iter().rev() {
        if wanted.remove(entry.name.as_str()) {
            wanted.extend(pieces(entry).into_iter().filter_map(|(_, reference)| reference));
            entries.push(entry);
        }
    }
    entries.reverse();
    (entries, wanted)
}

/// An entry's value in pieces: the text of each, and the variable that replaces it if that exists. `$$` is one `$`.
fn pieces(entry: &EnvVar) -> Vec<(&str, Option<&str>)> {
    let (mut rest, mut pieces) = (entry.value.as_deref().unwrap_or_default(), Vec::new());
    let last_bracket = rest.rfind(')').map_or(usize::MAX, |at| rest.len() - at);
    while let Some(start) = rest.find('$') {
        pieces.push((&rest[..start], None));
        rest = &rest[start..];
        let is_reference = rest.starts_with("$(") && rest.len() >= last_bracket;
        let end = if is_reference { rest.find(')') } else { None };
        if let Some(end) = end {
            pieces.push((&rest[..=end], Some(&rest[2..end])));
            rest = &rest[end + 1..];
        } else {
            pieces.push(("$", None));
            rest = rest.strip_prefix("$$").unwrap_or(&rest[1..]);
        }
    }
    pieces.push((rest, None));
    pieces
}

fn expand(entry: &EnvVar, values: &BTreeMap<&str, String>) -> Result<String> {
    let mut value = String::new();
    for (text, reference) in pieces(entry) {
        value.push_str(reference.and_then(|name| values.get(name)).map_or(text, String::as_str));
        ensure!(value.len() <= LONGEST_VALUE, "the variable {} is over {LONGEST_VALUE} bytes", entry.name);
    }
    Ok(value)
}

async fn fetch(lookup: &mut Lookup<'_>, name: &str, source: &EnvVarSource) -> Result<Option<String>> {
    let namespace = &lookup.scope.namespace;
    let (store, object, key, optional) = match (&source.secret_key_ref, &source.config_map_key_ref, &source.field_ref) {
        (Some(at), ..) => (Store::Secret, &at.name, &at.key, at.optional),
        (_, Some(at), _) => (Store::ConfigMap, &at.name, &at.key, at.optional),
        (.., Some(field)) if field.field_path == "metadata.namespace" => return Ok(Some(namespace.clone())),
        _ => bail!("the variable {name} has a value only inside a pod"),
    };
    if optional == Some(true) {
        Ok(lookup.data(store, namespace, object).await?.and_then(|data| data.get(key).cloned()))
    } else {
        lookup.value(store, namespace, object, key).await.map(Some)
    }
}

/// The value from `envFrom`. A source that cannot be read matters only if no other has the variable.
async fn inherit(lookup: &mut Lookup<'_>, container: &Container, name: &str) -> Result<Option<String>> {
    let (namespace, mut outcome) = (&lookup.scope.namespace, Ok(None));
    for source in container.env_from.iter().flatten().rev() {
        let Some(key) = name.strip_prefix(source.prefix.as_deref().unwrap_or_default()) else { continue };
        let (store, object) = match (&source.secret_ref, &source.config_map_ref) {
            (Some(at), _) => (Store::Secret, &at.name),
            (_, Some(at)) => (Store::ConfigMap, &at.name),
            _ => continue,
        };
        match lookup.data(store, namespace, object).await.map(|data| data?.get(key).cloned()) {
            Ok(None) => {}
            Ok(value) => return Ok(value),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, value: &str) -> EnvVar {
        EnvVar { name: name.into(), value: Some(value.into()), value_from: None }
    }

    #[test]
    fn references_are_expanded_as_the_kubelet_expands_them() {
        let values = BTreeMap::from([("A", "x$(A)".to_owned())]);
        for (text, expected) in [
            ("amqp://$(A)@$(B)", "amqp://x$(A)@$(B)"),
            ("$$(A) $$$(A)", "$(A) $x$(A)"),
            ("pa$s$ é$(A) $(A", "pa$s$ éx$(A) $(A"),
        ] {
            assert_eq!(expand(&entry("V", text), &values).unwrap(), expected);
        }
        assert!(expand(&entry("V", &"$(A)".repeat(20_000)), &values).is_err());
    }

    #[test]
    fn a_variable_depends_only_on_earlier_entries_that_it_names() {
        let env = [entry("A", "$(A)"), entry("OTHER", "1"), entry("URL", "$(A)$(LATE)"), entry("LATE", "2")];
        assert_eq!(dependencies(&env, "URL"), (vec![&env[0], &env[2]], BTreeSet::from(["A", "LATE"])));
    }
}
