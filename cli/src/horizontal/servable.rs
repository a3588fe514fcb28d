//! Whether podfit could serve KEDA's objects. This reads only their specs, so it works while KEDA still runs them.

use std::collections::HashMap;

use kube::ResourceExt;
use podfit_api::keda::{ClusterTriggerAuthentication, CredentialSources, Trigger, TriggerAuthentication};
use podfit_cluster::watch::Source;
use podfit_grammars::formula::Formula;

use super::{Autoscaler, Autoscalers, Summary};
use crate::connection::Connection;
use crate::finding::{Check, Finding, Level};
use crate::page::count;

/// By namespace and name. A ClusterTriggerAuthentication has no namespace.
type Authentications = HashMap<(Option<String>, String), CredentialSources>;

/// Nothing if there is no horizontal autoscaler.
pub async fn findings(connection: &Connection) -> Vec<Finding> {
    let (check, autoscalers) = (Check("autoscalers"), Autoscalers::list(connection).await);
    if autoscalers.all.is_empty() && autoscalers.unreadable.is_empty() {
        return Vec::new();
    }
    let authentications = authentications(connection).await;
    let unservable = |name: &str, cause: &str| {
        let remedy = "change the object, or leave it with KEDA; docs/triggers.md lists what podfit reads";
        check.finds(Level::Fault, format!("podfit cannot serve {name}: {cause}"), remedy)
    };
    let mut findings: Vec<_> = autoscalers.unreadable.iter().map(|(name, cause)| unservable(name, cause)).collect();
    for autoscaler in &autoscalers.all {
        let summary = Summary::of(autoscaler);
        match ignored_settings(autoscaler, &authentications) {
            Err(cause) => findings.push(unservable(&summary.full_name(), &cause)),
            Ok(_) if summary.failing => {
                let message = format!("{}: {}", summary.full_name(), summary.verdict());
                findings.push(check.finds(Level::Warning, message, "`kubectl podfit explain` shows each metric"));
            }
            Ok(keys) if !keys.is_empty() => {
                let message = format!("{}: podfit ignores the metadata {}", summary.full_name(), keys.join(", "));
                findings.push(check.finds(Level::Warning, message, "check its spelling, or remove it"));
            }
            Ok(_) => {}
        }
    }
    findings.extend(autoscalers.gaps.iter().map(|failure| check.unknown(failure)));
    let all = count(autoscalers.all.len(), "horizontal autoscaler");
    check.unless_any(findings, format!("{all}, which podfit can serve"))
}

/// Those that the user may not list are taken to be fine.
async fn authentications(connection: &Connection) -> Authentications {
    let of_namespaces = Source::of::<TriggerAuthentication>(connection.namespace.as_deref());
    let local = connection.all::<TriggerAuthentication>(of_namespaces).await.unwrap_or_default();
    let global = connection.all::<ClusterTriggerAuthentication>(Source::of::<ClusterTriggerAuthentication>(None)).await;
    let local = local.into_iter().map(|it| ((it.namespace(), it.name_any()), it.spec.sources));
    local.chain(global.into_iter().flatten().map(|it| ((None, it.name_any()), it.spec.sources))).collect()
}

/// The metadata keys that would have no effect, or why the object cannot be served.
fn ignored_settings(autoscaler: &Autoscaler, authentications: &Authentications) -> Result<Vec<String>, String> {
    let triggers = match autoscaler {
        Autoscaler::Hpa(_) => return Ok(Vec::new()),
        Autoscaler::ScaledJob(job) => &job.spec.triggers,
        Autoscaler::ScaledObject(object, _) => {
            object.check()?;
            if let Some(formula) = object.spec.modifiers().and_then(|modifiers| modifiers.formula.as_ref()) {
                let names: Vec<_> = object.spec.triggers.iter().filter_map(|trigger| trigger.name.as_deref()).collect();
                Formula::parse(formula, &names).map_err(|error| format!("its formula: {error}"))?;
            }
            &object.spec.triggers
        }
    };
    let check = |trigger: &Trigger| {
        if let Some(reference) = &trigger.authentication_ref {
            let is_global = reference.kind.as_deref() == Some("ClusterTriggerAuthentication");
            let namespace = if is_global { None } else { autoscaler.meta().namespace.clone() };
            if let Some(sources) = authentications.get(&(namespace, reference.name.clone())) {
                sources.check().map_err(|cause| format!("authentication {}: {cause}", reference.name))?;
            }
        }
        podfit_triggers::check(&trigger.r#type, &trigger.metadata, trigger.authentication_ref.is_some())
    };
    let mut ignored = Vec::new();
    for (position, trigger) in triggers.iter().enumerate() {
        ignored.extend(check(trigger).map_err(|cause| format!("trigger {position} ({}): {cause}", trigger.r#type))?);
    }
    Ok(ignored)
}
