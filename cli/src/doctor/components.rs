//! Checks of the components that VPAs depend on. They use only the objects that those components write.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use podfit_api::Selector;
use podfit_api::duration::{elapsed, readable};
use podfit_api::vpa::Vpa;
use podfit_certs::Certificate;
use podfit_cluster::lease_age;
use podfit_cluster::watch::Source;

use podfit_world::only_recommends;

use crate::connection::Connection;
use crate::finding::{Check, Finding, Level};
use crate::snapshot::{Snapshot, lease};

pub const UPDATER_LEASE: &str = "vpa-updater";
/// The components that can elect a leader, with their Leases' default names.
const LEADERS: [(&str, &str); 3] =
    [("recommender", "vpa-recommender-lease"), ("updater", UPDATER_LEASE), ("HPA worker", "podfit-hpa")];
/// Added to a Lease's duration, for this machine's clock and for a standby's retry.
const LEEWAY: Duration = Duration::from_secs(30);
/// A pod that has been ready for this long should have been sampled.
const FIRST_SAMPLE: Duration = Duration::from_secs(300);

pub fn metrics(snapshot: &Snapshot) -> Finding {
    let check = Check("metrics");
    let mut pods = snapshot.world.spaces().flat_map(|(_, space)| space.pods());
    let has_old_pod =
        pods.any(|pod| pod.ready_since().is_some_and(|since| elapsed(since, snapshot.now) > FIRST_SAMPLE));
    let remedy = "install metrics-server, or read its log, until `kubectl top pods` works";
    match &snapshot.usage {
        Err(failure) if failure.code == Some(403) => check.unknown(failure),
        Err(failure) => check.finds(Level::Fault, &failure.message, remedy),
        Ok(usage) if usage.is_empty() && has_old_pod => check.finds(Level::Fault, "metrics.k8s.io has no pods", remedy),
        Ok(_) => check.ok("metrics.k8s.io answers"),
    }
}

/// The registration, its certificate and the Lease. While every VPA only recommends, a fault in them harms nothing.
pub async fn webhook(connection: &Connection, snapshot: &Snapshot, vpas: &[&Vpa]) -> Vec<Finding> {
    let level = if vpas.iter().all(|vpa| only_recommends(vpa)) { Level::Warning } else { Level::Fault };
    let check = Check("registration");
    let listed = connection.all::<MutatingWebhookConfiguration>(Source::of::<MutatingWebhookConfiguration>(None)).await;
    let hooks = listed.map(|all| {
        let hooks = all.into_iter().flat_map(|registration| registration.webhooks.unwrap_or_default());
        hooks.filter(|hook| hook.name == "vpa.k8s.io").collect::<Vec<_>>()
    });
    let mut findings = match hooks.as_deref() {
        Err(failure) => vec![check.unknown(failure)],
        Ok([]) => vec![check.finds(
            level,
            "no webhook vpa.k8s.io is registered, so new pods are not sized",
            "run podfit-webhook, which registers itself; if it runs, read its log",
        )],
        Ok(hooks) => {
            let mut findings =
                check.unless_any(unselected(snapshot, hooks, vpas), "the webhook vpa.k8s.io is registered");
            let bundles = hooks.iter().map(|hook| hook.client_config.ca_bundle.as_ref().map_or(&[][..], |pem| &pem.0));
            findings.extend(bundles.map(|bundle| certificate(bundle, level, snapshot.now)));
            findings
        }
    };
    let check = Check("webhook");
    let flags = snapshot.updaters.usual_flags();
    findings.push(match snapshot.webhook_fault(flags) {
        Err(failure) => check.unknown(failure),
        Ok(None) => check.ok("its Lease is fresh"),
        Ok(Some(fault)) => check.finds(
            level,
            format!("{}, so no pod is evicted", fault.split("; ").next().unwrap_or_default()),
            "run podfit-webhook; if it runs, its log says why the API server does not reach it",
        ),
    });
    findings
}

/// The namespaces with VPAs that no registration selects.
fn unselected(snapshot: &Snapshot, hooks: &[MutatingWebhook], vpas: &[&Vpa]) -> Vec<Finding> {
    let selector = |hook: &MutatingWebhook| -> Option<Selector> {
        serde_json::from_value(serde_json::to_value(hook.namespace_selector.as_ref()?).ok()?).ok()
    };
    let is_selected = |name: &str| {
        let Some(namespace) = snapshot.world.space(name).namespace() else { return true };
        hooks.iter().any(|hook| selector(hook).is_none_or(|selector| selector.matches(&namespace.meta.labels)))
    };
    let namespaces: BTreeSet<_> = vpas.iter().filter(|vpa| !only_recommends(vpa)).map(|vpa| vpa.ns()).collect();
    let finding = |name| {
        Check("registration").finds(
            Level::Fault,
            format!("its namespaceSelector leaves out {name}, so new pods there are not sized"),
            "change the webhook's --vpa-object-namespace or --ignored-vpa-object-namespaces",
        )
    };
    namespaces.into_iter().filter(|name| !is_selected(name)).map(finding).collect()
}

/// Checks the authority that expires last. podfit and cert-manager renew it after two thirds of its life, so one that is
/// past five sixths should have been renewed.
fn certificate(bundle: &[u8], level: Level, now: Timestamp) -> Finding {
    let check = Check("certificate");
    let remedy = "renew the files that the webhook has mounted, or remove them so that it issues its own";
    let newest = Certificate::read_all(bundle).map(|all| all.into_iter().max_by_key(|authority| authority.not_after));
    let Ok(Some(Certificate { not_before, not_after, .. })) = newest else {
        return check.finds(level, "the registration's caBundle has no readable certificate", remedy);
    };
    let (left, day) = (elapsed(now, not_after), not_after.strftime("%F"));
    if left.is_zero() {
        check.finds(level, format!("the registration's authority expired on {day}"), remedy)
    } else if left < (elapsed(not_before, not_after) / 6).min(Duration::from_secs(30 * 86_400)) {
        check.finds(Level::Warning, format!("the registration's authority expires in {}", readable(left)), remedy)
    } else {
        check.ok(format!("the registration's authority is valid until {day}"))
    }
}

/// The process that holds the Lease, unless it has stopped renewing it.
pub fn holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
    let holder = spec.holder_identity.as_deref()?;
    (!holder.is_empty() && lease_age(lease, now) <= duration + LEEWAY).then_some(holder)
}

pub async fn leaders(connection: &Connection, now: Timestamp) -> Vec<Finding> {
    let (check, mut findings) = (Check("leaders"), Vec::new());
    for (component, name) in LEADERS {
        match lease(connection, name).await {
            Err(failure) => return vec![check.unknown(&failure)],
            Ok(lease) => findings.extend(lease.map(|lease| leader(component, &lease, now))),
        }
    }
    check.unless_any(findings, "no component uses leader election")
}

fn leader(component: &str, lease: &Lease, now: Timestamp) -> Finding {
    let name = format!("{}/{}", lease.namespace().unwrap_or_default(), lease.name_any());
    match holder(lease, now) {
        Some(holder) => Check("leaders").ok(format!("{holder} leads as the {component}")),
        None => Check("leaders").finds(
            Level::Fault,
            format!("no {component} holds the Lease {name}"),
            format!("start the {component}, or delete the Lease if it now runs without --leader-elect"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_is_fine_then_overdue_then_a_fault() {
        let mut params = rcgen::CertificateParams::default();
        (params.not_before, params.not_after) = (rcgen::date_time_ymd(2027, 1, 1), rcgen::date_time_ymd(2028, 1, 1));
        let pem = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
        let on = |day| certificate(pem.as_bytes(), Level::Fault, format!("{day}T00:00:00Z").parse().unwrap()).level;
        assert_eq!(["2027-11-01", "2027-12-15", "2028-01-01"].map(on), [Level::Ok, Level::Warning, Level::Fault]);
        assert_eq!(certificate(b"", Level::Fault, Timestamp::UNIX_EPOCH).level, Level::Fault);
    }
}
