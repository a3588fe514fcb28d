//! Taking, renewing and handing back the Lease.
//!
//! Every write is a compare-and-swap. No timestamp of another node is trusted: a Lease has expired when this process has
//! seen it unchanged for its duration. A leader's right to act runs out by itself, one renew deadline after it last began
//! a renewal that succeeded, which is before any standby can take over.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::client::{self, Limits};
use crate::failure::{cause, is_rbac_refusal, status_code};
use crate::flags::Election;
use crate::health::Gate;

pub struct Candidate {
    api: Api<Lease>,
    flags: Election,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Candidate {
    pub fn new(client: Client, flags: &Election, identity: String) -> Self {
        // As in client-go, each call has half of the renew deadline, so that one call that hangs does not cost the Lease.
        let time = (flags.leader_elect_renew_deadline / 2).max(Duration::from_secs(1));
        let client = client::with_limits(client, Limits { time, retries: 0, ..Limits::DEFAULT });
        let api = Api::namespaced(client, &flags.leader_elect_resource_namespace);
        Self { api, flags: flags.clone(), identity, seen: None }
    }

    /// Keeps `until` at the time until which this process may act. Hands the Lease back and ends when told to resign.
    pub async fn campaign(
        mut self,
        until: watch::Sender<Instant>,
        resign: CancellationToken,
        gauge: Gauge,
        gate: Gate,
    ) {
        let name = format!("{}/{}", self.flags.leader_elect_resource_namespace, self.flags.leader_elect_resource_name);
        while !resign.is_cancelled() {
            let began = Instant::now();
            match self.try_hold().await {
                Ok(held_until) => {
                    until.send_replace(held_until.unwrap_or(began));
                    gate.open();
                }
                Err(error) if is_rbac_refusal(&error) => {
                    let problem =
                        format!("RBAC forbids get, create or update on the Lease {name}; add that rule to a Role");
                    if gate.shut(problem.clone()) {
                        tracing::warn!("{problem}");
                    }
                }
                Err(error) if status_code(&error) == Some(409) => {}
                Err(error) => tracing::warn!("cannot read or renew the Lease {name}: {}", cause(&error)),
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

    /// Takes or renews the Lease if it may. If it then holds the Lease, returns until when it may act.
    async fn try_hold(&mut self) -> kube::Result<Option<Instant>> {
        let name = self.flags.leader_elect_resource_name.clone();
        if self.held().is_none() {
            let lease = self.api.get_opt(&name).await?;
            let unchanged =
                self.seen.take().filter(|(seen, _)| lease.as_ref().is_some_and(|lease| lease.spec == seen.spec));
            self.seen = lease.map(|lease| (lease, unchanged.map_or_else(Instant::now, |(_, since)| since)));
            if self.held().is_none() && self.expiry().is_some_and(|expiry| expiry > Instant::now()) {
                return Ok(None);
            }
        }
        let renewing = self.held().is_some();
        let write_began = Instant::now();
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
        Ok(Some(write_began + self.flags.leader_elect_renew_deadline))
    }

    fn claim(&self, old: Option<&LeaseSpec>, renewing: bool) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        let transitions = old.map(|old| old.lease_transitions.unwrap_or(0).saturating_add((!renewing).into()));
        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.flags.leader_elect_lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: if renewing { old.and_then(|old| old.acquire_time.clone()) } else { now.clone() },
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
