//! VerticalPodAutoscaler, with upstream's fields.

mod spec;
mod status;
mod validation;

use kube::ResourceExt;
pub use spec::{VerticalPodAutoscaler as Vpa, *};
pub use status::*;
pub use validation::*;

use crate::annotations::Tuning;
pub use crate::resource_list::ResourceList;
use crate::{Amount, Resource};

static NO_POLICY: ContainerPolicy = ContainerPolicy {
    container_name: String::new(),
    mode: None,
    min_allowed: None,
    max_allowed: None,
    controlled_resources: None,
    controlled_values: None,
    oom_bump_up_ratio: None,
    oom_min_bump_up: None,
    memory_aggregation_interval_seconds: None,
    memory_aggregation_interval_count: None,
    startup_boost: None,
};

impl Vpa {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn ns(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The update mode in force. `Auto` and no mode both read as `Recreate`.
    pub fn mode(&self) -> UpdateMode {
        match self.spec.update_policy.as_ref().and_then(|policy| policy.update_mode) {
            None | Some(UpdateMode::Auto) => UpdateMode::Recreate,
            Some(mode) => mode,
        }
    }

    pub fn container_policies(&self) -> &[ContainerPolicy] {
        self.spec.resource_policy.as_ref().map_or(&[], |policy| &policy.container_policies)
    }

    /// The policy with the container's name, else the `*` one, else an empty one. Policies never merge.
    pub fn policy(&self, container: &str) -> &ContainerPolicy {
        let named = |name| self.container_policies().iter().find(|policy| policy.container_name == name);
        named(container).or_else(|| named("*")).unwrap_or(&NO_POLICY)
    }

    /// The container's start-up boost: its policy's if that has one, else the VPA's. None for a container that is Off.
    pub fn boost(&self, container: &str) -> Option<&CpuBoost> {
        let policy = self.policy(container);
        policy.startup_boost.as_ref().or(self.spec.startup_boost.as_ref()).filter(|_| !policy.is_off())?.cpu.as_ref()
    }

    pub fn has_boost(&self) -> bool {
        let boosts = self.container_policies().iter().map(|policy| &policy.startup_boost);
        boosts.chain([&self.spec.startup_boost]).flatten().any(|boost| boost.cpu.is_some())
    }

    /// Whether the recommender of this name serves it.
    pub fn is_served_by(&self, recommender: &str) -> bool {
        match &self.spec.recommenders[..] {
            [] => recommender == "default",
            named => named.iter().any(|selector| selector.name == recommender),
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// The settings in its `podfit.io/` annotations.
    pub fn tuning(&self) -> Tuning {
        Tuning::read(self.annotations())
    }

    pub fn recommendations(&self) -> &[ContainerRecommendation] {
        let recommendation = self.status.as_ref().and_then(|status| status.recommendation.as_ref());
        recommendation.map_or(&[], |recommendation| &recommendation.container_recommendations)
    }

    pub fn recommendation(&self, container: &str) -> Option<&ContainerRecommendation> {
        self.recommendations().iter().find(|recommendation| recommendation.container_name == container)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    /// The condition of this type, if its status is True.
    pub fn holds(&self, type_: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.type_ == type_ && condition.is_true())
    }
}

impl TargetRef {
    /// Whether it names a pod or a built-in controller, and not a custom kind, which may have the same name as one.
    pub fn is_built_in(&self) -> bool {
        crate::slim::Owner::from(self).is_built_in()
    }
}

impl UpdateMode {
    /// Whether running pods are resized in place.
    pub fn resizes(self) -> bool {
        matches!(self, Self::InPlaceOrRecreate | Self::InPlace)
    }

    /// Whether running pods may be evicted.
    pub fn evicts(self) -> bool {
        matches!(self, Self::Recreate | Self::Auto | Self::InPlaceOrRecreate)
    }
}

impl std::fmt::Display for UpdateMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Off => "Off",
            Self::Initial => "Initial",
            Self::Recreate => "Recreate",
            Self::InPlaceOrRecreate => "InPlaceOrRecreate",
            Self::InPlace => "InPlace",
            Self::Auto => "Auto",
        })
    }
}

impl ContainerPolicy {
    pub fn is_off(&self) -> bool {
        self.mode == Some(ContainerMode::Off)
    }

    /// Whether this resource of the container is sized at all.
    pub fn controls(&self, resource: Resource) -> bool {
        !self.is_off()
            && self.controlled_resources.as_ref().is_none_or(|names| names.iter().any(|n| n == resource.name()))
    }

    pub fn requests_only(&self) -> bool {
        self.controlled_values == Some(ControlledValues::RequestsOnly)
    }

    /// `minAllowed`, where zero means unset.
    pub fn min(&self, resource: Resource) -> Option<Amount> {
        self.min_allowed.as_ref()?.get(resource).filter(|amount| *amount > Amount::ZERO)
    }

    /// `maxAllowed`, where zero means unset.
    pub fn max(&self, resource: Resource) -> Option<Amount> {
        self.max_allowed.as_ref()?.get(resource).filter(|amount| *amount > Amount::ZERO)
    }
}
