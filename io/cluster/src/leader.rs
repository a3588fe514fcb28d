//! Leader election over a Lease, compatible with client-go's, so that podfit and upstream exclude each other.
//!
//! Every write is a compare-and-swap. No timestamp of another node is trusted: a Lease has expired when this process has
//! seen it unchanged for its duration. A leader's right to act runs out by itself, one renew deadline after it last began
//! a renewal that succeeded, which is before any standby can take over.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::flags::Election;
use crate::{Runtime, cause, status_code};

/// Whether this process may act. Without an election it always may.
#[derive(Clone)]
pub struct Leader(Option<Elected>);

#[derive(Clone)]
struct Elected {
    /// Until when it may act.
    until: watch::Receiver<Instant>,
    resign: CancellationToken,
}

impl Leader {
    /// Campaigns in the background if `--leader-elect` is set. A dry run writes no Lease, so it never does.
    pub fn start(runtime: &Runtime, flags: &Election, dry_run: bool) -> anyhow::Result<Self> {
        let leading = runtime.metrics.register("podfit_leader", "Whether this replica acts", <Gauge>::default());
        if !flags.leader_elect || dry_run {
            leading.set(1);
            return Ok(Self(None));
        }
        anyhow::ensure!(
            flags.leader_elect_retry_period < flags.leader_elect_renew_deadline
                && flags.leader_elect_renew_deadline < flags.leader_elect_lease_duration,
            "--leader-elect-retry-period must be less than --leader-elect-renew-deadline, and that less than \
             --leader-elect-lease-duration"
        );
        let (until, receiver) = watch::channel(Instant::now());
        let resign = CancellationToken::new();
        let api = Api::namespaced(runtime.urgent.clone(), &flags.leader_elect_resource_namespace);
        let candidate = Candidate { api, flags: flags.clone(), identity: runtime.identity.clone(), seen: None };
        let gate = runtime.health.gate("reading the leader's Lease");
        tokio::spawn(candidate.campaign(until, resign.clone(), leading, gate));
        Ok(Self(Some(Elected { until: receiver, resign })))
    }

    /// Ask this before every write.
    pub fn is_leading(&self) -> bool {
        self.0.as_ref().is_none_or(|elected| *elected.until.borrow() > Instant::now())
    }

    /// Waits until it leads.
    pub async fn elected(&self) {
        let Some(mut elected) = self.0.clone() else { return };
        if elected.until.wait_for(|until| *until > Instant::now()).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until it no longer leads. It then stands by, and may be elected again.
    pub async fn deposed(&self) {
        let Some(mut elected) = self.0.clone() else { return std::future::pending().await };
        while self.is_leading() {
            let until = *elected.until.borrow_and_update();
            let _ = tokio::time::timeout_at(until, elected.until.changed()).await;
        }
    }

    /// Hands the Lease back, so that a standby need not wait for it to expire. Call it after the last write.
    pub async fn resign(&self) {
        let Some(mut elected) = self.0.clone() else { return };
        elected.resign.cancel();
        let ended = async { while elected.until.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(Duration::from_secs(3), ended).await;
    }
}

/// The time since a Lease was made or last renewed, by its holder's clock against this one. Elections never go by it.
pub fn lease_age(lease: &Lease, now: Timestamp) -> Duration {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()).map(|time| time.0);
    let made = lease.metadata.creation_timestamp.as_ref().map(|time| time.0);
    podfit_api::duration::elapsed(renewed.max(made).unwrap_or_default(), now)
}

struct Candidate {
    api: Api<Lease>,
    flags: Election,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Candidate {
    async fn campaign(
        mut self,
        until: watch::Sender<Instant>,
        resign: CancellationToken,
        gauge: Gauge,
        gate: crate::Gate,
    ) {
        let name = format!("{}/{}", self.flags.leader_elect_resource_namespace, self.flags.leader_elect_resource_name);
        while !resign.is_cancelled() {
            let (began, deadline) = (Instant::now(), self.flags.leader_elect_renew_deadline);
            match tokio::time::timeout(deadline / 2, self.try_hold()).await {
                Ok(Ok(held)) => {
                    until.send_replace(if held { began + deadline } else { began });
                    gate.open();
                }
                Ok(Err(error)) if status_code(&error) == Some(403) => {
                    let problem =
                        format!("RBAC forbids get, create or update on the Lease {name}; add that rule to a Role");
                    if gate.shut(problem.clone()) {
                        tracing::warn!("{problem}");
                    }
                }
                Ok(Err(error)) if status_code(&error) == Some(409) => {}
                Ok(Err(error)) => tracing::warn!("cannot read or renew the Lease {name}: {}", cause(&error)),
                Err(_) => tracing::warn!("cannot read or renew the Lease {name}: no answer in time"),
            }
            let leading = *until.borrow() > Instant::now();
            if gauge.set(leading.into()) != i64::from(leading) {
                tracing::info!("{} the Lease {name}", if leading { "leading: holding" } else { "standing by: lost" });
            }
            let retry = began + self.flags.leader_elect_retry_period;
            let wake =
                self.expiry().filter(|expiry| *expiry > Instant::now()).map_or(retry, |expiry| expiry.min(retry));
            let _ = tokio::time::timeout_at(wake, resign.cancelled()).await;
        }
        until.send_replace(Instant::now());
        if let Some(mut lease) = self.held().cloned() {
            lease.spec.get_or_insert_default().holder_identity = None;
            let _ = self.api.replace(&self.flags.leader_elect_resource_name, &PostParams::default(), &lease).await;
        }
    }

    /// Takes or renews the Lease if it may. Returns whether it holds it.
    async fn try_hold(&mut self) -> kube::Result<bool> {
        let name = self.flags.leader_elect_resource_name.clone();
        if self.held().is_none() {
            let lease = self.api.get_opt(&name).await?;
            let unchanged =
                self.seen.take().filter(|(seen, _)| lease.as_ref().is_some_and(|lease| lease.spec == seen.spec));
            self.seen = lease.map(|lease| (lease, unchanged.map_or_else(Instant::now, |(_, since)| since)));
            if self.held().is_none() && self.expiry().is_some_and(|expiry| expiry > Instant::now()) {
                return Ok(false);
            }
        }
        let renewing = self.held().is_some();
        // Whatever comes of the write, the next attempt starts by reading.
        let written = match self.seen.take() {
            Some((mut lease, _)) => {
                lease.spec = Some(self.claim(lease.spec.as_ref(), renewing));
                self.api.replace(&name, &PostParams::default(), &lease).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
                self.api
                    .create(&PostParams::default(), &Lease { metadata, spec: Some(self.claim(None, false)) })
                    .await?
            }
        };
        self.seen = Some((written, Instant::now()));
        Ok(true)
    }

    fn claim(&self, old: Option<&LeaseSpec>, renewing: bool) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        let transitions = old.map(|old| old.lease_transitions.unwrap_or(0).saturating_add((!renewing).into()));
        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.flags.leader_elect_lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: old.filter(|_| renewing).map_or(now.clone(), |old| old.acquire_time.clone()),
            renew_time: now,
            lease_transitions: Some(transitions.unwrap_or(0)),
            ..LeaseSpec::default()
        }
    }

    fn held(&self) -> Option<&Lease> {
        let (lease, _) = self.seen.as_ref()?;
        (lease.spec.as_ref()?.holder_identity.as_ref() == Some(&self.identity)).then_some(lease)
    }

    /// When the Lease as last seen runs out; `None` if no one holds it.
    fn expiry(&self) -> Option<Instant> {
        let (lease, since) = self.seen.as_ref()?;
        let spec = lease
            .spec
            .as_ref()
            .filter(|spec| spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()))?;
        Some(*since + Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).max(0) as u64))
    }
}
