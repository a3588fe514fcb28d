//! The status Lease, without which the updater evicts nothing.
//!
//! A webhook can be running and still patch no pod: its certificate has expired, its registration is gone, or a network
//! policy is in the way. So before each renewal it has the API server create a VPA as a dry run, and looks for the mark
//! that only a podfit webhook with a current cache puts on it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use podfit_api::vpa::{TargetRef, Vpa, VpaSpec};
use podfit_cluster::flags::Scope;
use podfit_cluster::{Cache, Runtime, cause};
use podfit_webhook::patch;
use podfit_webhook::review::{Request, Verdict};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::flags::Flags;

const PROBE_NAME: &str = "podfit-webhook-probe";
const PROBE_MARK: &str = "podfit.io/probed";
/// The wait before the first retry, which doubles up to the interval.
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// A failure is logged once the wait has grown to this. Earlier ones only mean that a new registration is taking effect.
const LOGGED_RETRY: Duration = Duration::from_secs(1);

pub fn is_probe(request: &Request<'_>) -> bool {
    request.dry_run == Some(true) && request.name == PROBE_NAME
}

pub fn answer(cache: &Cache) -> Verdict {
    let mark = || patch::Patch::setting(&["metadata", "annotations"], json!({ PROBE_MARK: "true" })).into();
    if cache.is_current() { mark() } else { Verdict::default() }
}

pub struct Heartbeat {
    client: Client,
    cache: Cache,
    scope: Scope,
    leases: Api<Lease>,
    lease: String,
    identity: String,
    interval: Duration,
    /// Where the next probe goes.
    namespace: String,
    reachable: Gauge,
}

impl Heartbeat {
    pub fn new(runtime: &Runtime, flags: &Flags, namespace: &str, cache: Cache) -> Self {
        let lease_namespace = Some(flags.lease.status_lease_namespace.trim()).filter(|name| !name.is_empty());
        let help = "Whether the last probe came back through the API server and the Lease was renewed";
        Self {
            client: runtime.urgent.clone(),
            cache,
            scope: flags.scope.clone(),
            leases: Api::namespaced(runtime.urgent.clone(), lease_namespace.unwrap_or(namespace)),
            lease: flags.lease.status_lease_name.clone(),
            identity: runtime.identity.clone(),
            interval: flags.lease.status_lease_update_interval,
            namespace: flags.scope.only().unwrap_or(namespace).into(),
            reachable: runtime.metrics.register("podfit_webhook_reachable", help, Gauge::default()),
        }
    }

    pub async fn run(mut self, shutdown: CancellationToken) {
        self.cache.synced().await;
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(self.interval).without_max_times();
        let mut retries = backoff.build();
        let mut logged = false;
        while !shutdown.is_cancelled() {
            let outcome = self.beat().await;
            let was_reachable = self.reachable.set(outcome.is_ok().into()) == 1;
            let pause = match outcome {
                Ok(()) => {
                    if !was_reachable {
                        tracing::info!("the API server reaches the webhook; holding the Lease {}", self.lease);
                    }
                    retries = backoff.build();
                    logged = false;
                    self.interval
                }
                Err(problem) => {
                    let retry = retries.next().unwrap_or(self.interval);
                    if !logged && retry >= LOGGED_RETRY.min(self.interval) {
                        tracing::warn!("not renewing the Lease {}, so evictions will stop: {problem}", self.lease);
                        logged = true;
                    }
                    retry
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn beat(&mut self) -> Result<(), String> {
        // A namespace may be left out of a registration that someone else wrote, or forbid the probe by a policy.
        self.probe().await.inspect_err(|_| self.move_on())?;
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.interval.as_secs().clamp(1, i32::MAX as u64),
            "renewTime": MicroTime(Timestamp::now()),
        });
        let metadata = json!({ "name": self.lease });
        let lease =
            json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec });
        let written = self.leases.patch(&self.lease, &PatchParams::apply("podfit").force(), &Patch::Apply(lease)).await;
        written.map(drop).map_err(|error| cause(&error))
    }

    async fn probe(&self) -> Result<(), String> {
        let target_ref = TargetRef { api_version: Some("v1".into()), kind: "Pod".into(), name: PROBE_NAME.into() };
        let probe = Vpa::new(PROBE_NAME, VpaSpec { target_ref, ..VpaSpec::default() });
        let (namespace, dry_run) = (&self.namespace, PostParams { dry_run: true, ..PostParams::default() });
        match Api::namespaced(self.client.clone(), namespace).create(&dry_run, &probe).await {
            Ok(answer) if answer.annotations().contains_key(PROBE_MARK) => Ok(()),
            Ok(_) if !self.cache.is_current() => Err("the watches are interrupted".into()),
            Ok(_) => Err(format!(
                "a dry-run VPA in namespace {namespace} did not pass through the webhook; check the registration, the \
                 Service and network policies, and look for `failed calling webhook` in the API server's log"
            )),
            Err(error) => Err(format!("a dry-run VPA in namespace {namespace} failed: {}", cause(&error))),
        }
    }

    /// Picks the next namespace by name. It prefers namespaces with VPAs, because the webhook must work for their pods.
    fn move_on(&mut self) {
        let world = self.cache.read();
        let mut usable: Vec<_> = (world.spaces())
            .filter(|(name, space)| self.scope.contains(name) && space.namespace().is_some_and(|ns| !ns.meta.deleting))
            .map(|(name, space)| (name, space.vpas().next().is_some()))
            .collect();
        if usable.iter().any(|(_, has_vpas)| *has_vpas) {
            usable.retain(|(_, has_vpas)| *has_vpas);
        }
        let next =
            usable.into_iter().map(|(name, _)| name).min_by_key(|name| (*name <= self.namespace.as_str(), *name));
        if let Some(next) = next {
            self.namespace = next.into();
        }
    }
}
