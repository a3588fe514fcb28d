//! Usage histories, as the recommender last saved them in the cluster.

use std::collections::HashMap;

use kube::ResourceExt;
use podfit_api::checkpoint::Checkpoint;
use podfit_api::vpa::Vpa;
use podfit_cluster::watch::Source;
use podfit_model::{History, Settings, checkpoint};

use crate::connection::Connection;
use crate::page::notice;

/// Checkpoints by namespace, VPA and container.
pub struct Checkpoints(HashMap<[String; 3], Checkpoint>);

impl Checkpoints {
    /// Says so, and has none, if they cannot be listed.
    pub async fn list(connection: &Connection) -> Self {
        let listed = connection.all::<Checkpoint>(Source::of::<Checkpoint>(connection.namespace.as_deref())).await;
        let listed = listed.inspect_err(|failure| notice(format_args!("warning: no history is shown: {failure}")));
        let key = |saved: &Checkpoint| {
            [
                saved.namespace().unwrap_or_default(),
                saved.spec.vpa_object_name.clone(),
                saved.spec.container_name.clone(),
            ]
        };
        Self(listed.into_iter().flatten().map(|saved| (key(&saved), saved)).collect())
    }

    /// A container's history, and the settings to read it by: those that podfit recorded, or else the defaults.
    pub fn history(&self, vpa: &Vpa, container: &str) -> Result<Saved, String> {
        let saved = self.0.get(&[vpa.ns(), vpa.name(), container].map(String::from));
        let (saved, status) =
            saved.and_then(|saved| Some((saved, saved.status.as_ref()?))).ok_or("there is no checkpoint yet")?;
        let recorded = checkpoint::settings(saved.annotations());
        let settings = recorded.unwrap_or(Settings { containers: vpa.recommendations().len(), ..Default::default() });
        let history = checkpoint::restore(status, saved.annotations(), &settings);
        let history = history.map_err(|error| format!("the checkpoint cannot be used: {error}"))?;
        Ok(Saved { history, settings, has_own_settings: recorded.is_some() })
    }
}

pub struct Saved {
    pub history: History,
    pub settings: Settings,
    pub has_own_settings: bool,
}
