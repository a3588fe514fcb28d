//! Leader election over a Lease, compatible with client-go's, so that podfit and upstream exclude each other.

mod candidate;

use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::candidate::Candidate;
use crate::flags::Election;
use crate::health::Health;
use crate::runtime::Runtime;
use crate::task;

/// Whether this process may act. Without an election it always may.
#[derive(Clone)]
pub struct Leader {
    elected: Option<Elected>,
    health: Health,
    shutdown: CancellationToken,
}

/// How a binary works while it leads.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// How often it finishes a pass, which the liveness probe checks.
    pub pass_interval: Duration,
    /// How long it may go on after the signal to shut down, to finish its calls.
    pub drain: Duration,
}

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
        let leader = Self { elected: None, health: runtime.health.clone(), shutdown: runtime.shutdown.clone() };
        if !flags.leader_elect || dry_run {
            leading.set(1);
            return Ok(leader);
        }
        anyhow::ensure!(
            flags.leader_elect_retry_period < flags.leader_elect_renew_deadline
                && flags.leader_elect_renew_deadline < flags.leader_elect_lease_duration,
            "--leader-elect-retry-period must be less than --leader-elect-renew-deadline, and that less than \
             --leader-elect-lease-duration"
        );
        let (until, receiver) = watch::channel(Instant::now());
        let resign = CancellationToken::new();
        let candidate = Candidate::new(runtime.urgent.clone(), flags, runtime.identity.clone());
        let gate = runtime.health.gate("reading the leader's Lease");
        let campaign = candidate.campaign(until, resign.clone(), leading, gate);
        let resigned = resign.clone();
        task::spawn_critical("the leader election".into(), campaign, move || resigned.is_cancelled());
        Ok(Self { elected: Some(Elected { until: receiver, resign }), ..leader })
    }

    /// Runs `lead` each time that this process is elected, and returns at shutdown. The Lease is then still held, so the
    /// caller makes its last writes and calls [`Self::resign`].
    ///
    /// When the Lease is lost, the future of `lead` is dropped at once, with the calls that it has under way. `stand_by`
    /// runs after every term. It is an error for `lead` to return while this process should still be working.
    pub async fn run_terms(
        &self,
        term: Term,
        mut lead: impl AsyncFnMut(),
        mut stand_by: impl FnMut(),
    ) -> anyhow::Result<()> {
        while !self.shutdown.is_cancelled() && self.shutdown.run_until_cancelled(self.elected()).await.is_some() {
            self.health.expect_passes(Some(term.pass_interval));
            let drained = async {
                self.shutdown.cancelled().await;
                tokio::time::sleep(term.drain).await;
            };
            let returned = tokio::select! {
                biased;
                () = self.deposed() => false,
                () = drained => false,
                () = lead() => true,
            };
            self.health.expect_passes(None);
            stand_by();
            let should_work = self.is_leading() && !self.shutdown.is_cancelled();
            anyhow::ensure!(!(returned && should_work), "the leader's work ended by itself; this is a bug");
        }
        Ok(())
    }

    /// Ask this before every write.
    pub fn is_leading(&self) -> bool {
        self.elected.as_ref().is_none_or(|elected| *elected.until.borrow() > Instant::now())
    }

    /// Waits until it leads.
    pub async fn elected(&self) {
        let Some(mut elected) = self.elected.clone() else { return };
        if elected.until.wait_for(|until| *until > Instant::now()).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until it no longer leads. It then stands by, and may be elected again.
    pub async fn deposed(&self) {
        let Some(mut elected) = self.elected.clone() else { return std::future::pending().await };
        while self.is_leading() {
            let until = *elected.until.borrow_and_update();
            let _ = tokio::time::timeout_at(until, elected.until.changed()).await;
        }
    }

    /// Hands the Lease back, so that a standby need not wait for it to expire. Call it after the last write.
    pub async fn resign(&self) {
        let Some(mut elected) = self.elected.clone() else { return };
        elected.resign.cancel();
        let ended = async { while elected.until.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(Duration::from_secs(3), ended).await;
    }
}
