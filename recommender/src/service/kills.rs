//! The answer to an OOM kill, which waits neither for a pass nor for the rate limit.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use podfit_api::Resource;
use podfit_api::slim::Pod;
use podfit_model::{Cause, Kill};

use super::signals::KilledPod;
use super::{Recommender, now};
use podfit_advice::VpaView;
use podfit_advice::{Key, Urgency};

/// How many VPAs are answered at once, when a node takes many down together.
const AT_ONCE: usize = 32;
const RETRY: Duration = Duration::from_secs(2);

impl Recommender {
    pub(super) async fn answer_kills(&self) {
        let batches = stream::repeat(()).then(|()| self.signals.kills()).flat_map(stream::iter);
        tokio::join!(
            batches.for_each_concurrent(AT_ONCE, |(key, killed_pods)| self.answer(key, killed_pods)),
            self.signals.recall_evictions(&self.runtime, &self.flags.scope, &self.cache),
        );
    }

    async fn answer(&self, key: Key, killed_pods: Vec<KilledPod>) {
        // The pod may go while checkpoints cannot be listed, and with it the only other record of the kill.
        loop {
            self.load(std::slice::from_ref(&key), &self.runtime.urgent).await;
            if self.vpa(&key).is_none() || self.visit(&key, |_, _| ()).is_some() {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        let counted = self.visit(&key, |view, record| {
            let mut counted = BTreeSet::new();
            for KilledPod { pod, evicted } in &killed_pods {
                for (container, kill) in view.kills_in(pod).chain(evicted.iter().map(|(name, kill)| (&**name, *kill))) {
                    if record.add_kill(view, &pod.meta.name, container, kill, now()) {
                        self.announce(view, pod, container, kill);
                        counted.insert(container.to_owned());
                    }
                }
            }
            counted
        });
        let Some(containers) = counted.filter(|containers| !containers.is_empty()) else { return };
        self.publish(&key, &self.runtime.urgent).await;
        self.save().await;
        for container in containers {
            self.write_checkpoint(&key, &container, Urgency::MemoryRose).await;
        }
    }

    /// Tells the log, the metrics and `kubectl describe vpa` of a kill that has just been counted.
    pub(super) fn announce(&self, view: &VpaView, pod: &Pod, container: &str, kill: Kill) {
        let how = match kill.cause {
            Cause::Limit { limit, .. } | Cause::FixedLimit { limit } => {
                format!("at its memory limit of {}", Resource::Memory.readable(Resource::Memory.amount(limit)))
            }
            Cause::Node { .. } => "when its node ran out of memory".into(),
        };
        let message = format!("Container {container} of pod {} was killed {how}", pod.meta.name);
        tracing::info!("{}: {message}", Key::of(view.vpa));
        self.events.warning(view.vpa, "OOMKilled", message);
        self.metrics.killed(view.vpa, container, kill);
    }
}
