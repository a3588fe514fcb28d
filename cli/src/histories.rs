//! Each container's usage history: from the recommender's checkpoints, or as `scan` has read it from Prometheus.

use std::collections::HashMap;

use kube::ResourceExt;
use podfit_api::Resource;
use podfit_api::checkpoint::Checkpoint;
use podfit_api::vpa::{Vpa, condition};
use podfit_cluster::watch::Source;
use podfit_model::{History, Settings, checkpoint};
use podfit_world::World;

use crate::connection::{Connection, Failure};

const BEHIND: &str = "the recommender holds more than it has written to the checkpoint so far; try again in a minute";

/// By namespace, VPA and container. An entry may say why its checkpoint cannot be used.
#[derive(Default)]
pub struct Histories(HashMap<[String; 3], Result<Saved, String>>);

/// A container's history, and the settings with which to read it.
pub struct Saved {
    pub history: History,
    pub settings: Settings,
    /// False for a checkpoint of upstream's, which does not record its settings. The defaults are then assumed.
    pub has_own_settings: bool,
}

impl Histories {
    /// Reads the checkpoints of the world's VPAs.
    pub async fn list(connection: &Connection, world: &World) -> Result<Self, Failure> {
        let mut histories = Self::default();
        let source = Source::of::<Checkpoint>(connection.namespace.as_deref());
        for checkpoint in connection.all::<Checkpoint>(source).await? {
            let namespace = world.space(checkpoint.metadata.namespace.as_deref().unwrap_or_default());
            let (Some(vpa), Some(status)) = (namespace.vpa(&checkpoint.spec.vpa_object_name), &checkpoint.status)
            else {
                continue;
            };
            let recorded = checkpoint::settings(checkpoint.annotations());
            let settings = recorded.unwrap_or(default_settings(vpa));
            let saved = checkpoint::restore(status, checkpoint.annotations(), &settings)
                .map(|history| Saved { history, settings, has_own_settings: recorded.is_some() })
                .map_err(|error| format!("the checkpoint cannot be read in full: {error}"))
                .and_then(|saved| if is_behind(&saved, vpa) { Err(BEHIND.into()) } else { Ok(saved) });
            histories.0.insert(key(vpa, &checkpoint.spec.container_name), saved);
        }
        Ok(histories)
    }

    pub fn insert(&mut self, vpa: &Vpa, container: &str, saved: Saved) {
        self.0.insert(key(vpa, container), Ok(saved));
    }

    /// A container's history, or why there is none.
    pub fn get(&self, vpa: &Vpa, container: &str) -> Result<&Saved, &str> {
        self.0.get(&key(vpa, container)).ok_or("there is no checkpoint yet")?.as_ref().map_err(String::as_str)
    }

    /// The recommender's settings for a container, as far as they are known.
    pub fn settings(&self, vpa: &Vpa, container: &str) -> Settings {
        self.get(vpa, container).map_or(default_settings(vpa), |saved| saved.settings)
    }

    /// Whether a VPA's recommendation rests on too little history to be trusted. podfit's recommender says so in a
    /// condition. Upstream's does not, so its checkpoints are measured.
    pub fn is_thin(&self, vpa: &Vpa) -> bool {
        let mut saved = vpa.recommendations().iter().filter_map(|entry| self.get(vpa, &entry.container_name).ok());
        vpa.holds(condition::LOW_CONFIDENCE).is_some()
            || saved
                .any(|saved| !saved.has_own_settings && saved.history.confidence(Resource::Cpu, &saved.settings) < 1.0)
    }
}

/// Whether the status rests on much more history than the checkpoint has. That is so for a moment after the recommender
/// has read earlier usage from Prometheus.
fn is_behind(saved: &Saved, vpa: &Vpa) -> bool {
    let is_confident = !vpa.recommendations().is_empty() && vpa.holds(condition::LOW_CONFIDENCE).is_none();
    saved.has_own_settings && is_confident && saved.history.confidence(Resource::Cpu, &saved.settings) < 0.5
}

fn key(vpa: &Vpa, container: &str) -> [String; 3] {
    [vpa.ns(), vpa.name(), container].map(String::from)
}

fn default_settings(vpa: &Vpa) -> Settings {
    Settings { containers: vpa.recommendations().len(), ..Settings::default() }
}
