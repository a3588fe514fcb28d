//! Writes one object's status in the background, so that a queue of writes cannot make its next sync late.

use std::time::Duration;

use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::core::Request;
use podfit_cluster::{cause, status_code};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::request::MANAGER;
use crate::worker::Worker;

/// Figures move at every sync, so a status in which nothing else has changed is written only once in this many periods.
const PERIODS_PER_FIGURE: u32 = 4;

/// How a new status differs from the stored one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    None,
    /// Only in the values of metrics.
    Figures,
    /// In something that a user or another controller may be waiting for.
    State,
}

/// One object's writes, of which at most one is under way.
pub struct StatusWriter {
    write: JoinSet<()>,
    figure_interval: Duration,
    figures_due: Instant,
}

impl StatusWriter {
    pub fn new(worker: &Worker) -> Self {
        // Half a period less, so that the fourth sync never comes a moment too early.
        let figure_interval = worker.flags.period * PERIODS_PER_FIGURE - worker.flags.period / 2;
        Self { write: JoinSet::new(), figure_interval, figures_due: Instant::now() }
    }

    /// Starts a write, if the `difference` calls for one and none is under way. A failure is logged, and the difference
    /// that it leaves causes another write after the next sync.
    pub fn publish<K>(&mut self, worker: &Worker, object: &ObjectMeta, status: &impl Serialize, difference: Difference)
    where
        K: kube::Resource<DynamicType = ()>,
    {
        self.write.try_join_next();
        let wanted = match difference {
            Difference::None => false,
            Difference::Figures => Instant::now() >= self.figures_due,
            Difference::State => true,
        };
        if !wanted || !self.write.is_empty() || !worker.may_write() {
            return;
        }
        // The random part spreads the writes of objects that started together.
        self.figures_due = Instant::now() + self.figure_interval.mul_f64(rand::random_range(1.0..1.25));
        let (client, queue) = (worker.runtime.client.clone(), worker.writes.clone());
        let (namespace, name) = (object.namespace.clone().unwrap_or_default(), object.name.clone().unwrap_or_default());
        let (kind, request) = (K::kind(&()).into_owned(), request::<K>(object, status));
        self.write.spawn(async move {
            let _place = queue.enter(&namespace).await;
            if let Err(error) = async { client.request::<IgnoredAny>(request?).await }.await
                && status_code(&error) != Some(404)
            {
                tracing::warn!("cannot write the status of {kind} {namespace}/{name}: {}", cause(&error));
            }
        });
    }

    /// Waits for the write that is under way.
    pub async fn flush(&mut self) {
        self.write.join_next().await;
    }
}

/// Replaces the status, unless the object has been replaced by another of the same name.
fn request<K>(object: &ObjectMeta, status: &impl Serialize) -> kube::Result<http::Request<Vec<u8>>>
where
    K: kube::Resource<DynamicType = ()>,
{
    let patch = serde_json::from_value(json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid},
        {"op": "add", "path": "/status", "value": status},
    ]));
    let patch = Patch::<()>::Json(patch.map_err(kube::Error::SerdeError)?);
    let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
    let collection = Request::new(K::url_path(&(), object.namespace.as_deref()));
    let name = object.name.as_deref().unwrap_or_default();
    collection.patch_subresource("status", name, &params, &patch).map_err(kube::Error::BuildRequest)
}
