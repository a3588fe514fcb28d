//! The result of sizing a pod, with the reason for each figure that is not the target.

use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{Resource, Resources};

/// A pod's new size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Size {
    /// By place in [`Pod::containers`].
    pub resources: Vec<Resources>,
    /// The containers, by place, and the resources that were sized. The rest are as they came.
    pub sized: Vec<(usize, Resource)>,
    /// The containers whose CPU has a start-up boost.
    pub boosted: Vec<usize>,
    /// Every step that moved a figure away from the target.
    pub notes: Vec<Note>,
    /// Why the API server would refuse this size, if it would.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub container: usize,
    pub resource: Resource,
    pub cap: Cap,
    /// The rule and its figure, such as "a LimitRange allows a container at most 1Gi".
    pub rule: String,
}

/// What moved a figure away from the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cap {
    PolicyOutsideLimitRange,
    /// A smaller size hurt the workload.
    RolledBack,
    /// The scheduler found no node for a larger pod.
    Unschedulable,
    Quota,
    NodeSize,
    LimitRangeMax,
    LimitRangeMin,
    PodLimitRange,
    PodResources,
    Inadmissible,
    ContainerLimit,
    LimitAnnotation,
    QosClass,
    /// The container is one that podfit cannot size.
    NotSized,
    DeclaredHeap,
    RaisedTemplate,
    RunningJob,
    MinAllowed,
    MaxAllowed,
    /// `keep-limits` or `RequestsOnly`.
    KeepLimits,
    RecentOomKill,
    LowConfidence,
    /// The workload fails by itself, so a trial would show nothing.
    Unhealthy,
    OnTrial,
    /// The kubelet refused a lower memory limit.
    PageCache,
    LiveUsage,
    NoFreshUsage,
}

impl Cap {
    /// The reason of the `Capped` condition.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::PolicyOutsideLimitRange => "PolicyOutsideLimitRange",
            Self::RolledBack => "RolledBack",
            Self::Unschedulable => "Unschedulable",
            Self::Quota => "Quota",
            Self::NodeSize => "NodeSize",
            Self::LimitRangeMax => "LimitRangeMax",
            Self::LimitRangeMin => "LimitRangeMin",
            Self::PodLimitRange => "PodLimitRange",
            Self::PodResources => "PodResources",
            Self::Inadmissible => "Inadmissible",
            Self::ContainerLimit => "ContainerLimit",
            Self::LimitAnnotation => "LimitAnnotation",
            Self::QosClass => "QosClass",
            Self::NotSized => "NotSized",
            Self::DeclaredHeap => "DeclaredHeap",
            Self::RaisedTemplate => "RaisedTemplate",
            Self::RunningJob => "RunningJob",
            Self::MinAllowed => "MinAllowed",
            Self::MaxAllowed => "MaxAllowed",
            Self::KeepLimits => "KeepLimits",
            Self::RecentOomKill => "RecentOomKill",
            Self::LowConfidence => "LowConfidence",
            Self::Unhealthy => "Unhealthy",
            Self::OnTrial => "OnTrial",
            Self::PageCache => "PageCache",
            Self::LiveUsage => "LiveUsage",
            Self::NoFreshUsage => "NoFreshUsage",
        }
    }

    /// The `Capped` condition shows the cap with the lowest rank. It leaves out the user's own policy, and the caps that
    /// come and go with each usage sample.
    pub(crate) const fn rank(self) -> Option<u8> {
        match self {
            Self::PolicyOutsideLimitRange | Self::RolledBack | Self::Unschedulable => Some(0),
            Self::Quota => Some(1),
            Self::NodeSize => Some(2),
            Self::LimitRangeMax
            | Self::LimitRangeMin
            | Self::PodLimitRange
            | Self::PodResources
            | Self::Inadmissible => Some(3),
            Self::ContainerLimit | Self::LimitAnnotation | Self::QosClass | Self::NotSized => Some(4),
            Self::DeclaredHeap | Self::RaisedTemplate | Self::RunningJob => Some(5),
            Self::RecentOomKill => Some(6),
            Self::LowConfidence => Some(7),
            Self::Unhealthy | Self::OnTrial | Self::PageCache => Some(8),
            Self::MinAllowed | Self::MaxAllowed | Self::KeepLimits | Self::LiveUsage | Self::NoFreshUsage => None,
        }
    }
}

impl Size {
    /// What a note comes to, in words: "app: memory is 1280Mi/1280Mi for a target of 2560Mi, because …".
    pub fn explain(&self, note: &Note, pod: &Pod, vpa: &Vpa) -> String {
        let Note { container, resource, rule, .. } = note;
        let name = &pod.containers[*container].name;
        let target = vpa.recommendation(name).and_then(|recommendation| recommendation.target.get(*resource));
        let target = target.map(|target| format!(" for a target of {}", resource.readable(target))).unwrap_or_default();
        format!("{name} gets {resource} {}{target}, because {rule}", self.resources[*container].readable(*resource))
    }

    pub(crate) fn has_note(&self, cap: Cap) -> bool {
        self.notes.iter().any(|note| note.cap == cap)
    }

    pub(super) fn undo(&mut self, resource: Resource, start: &[Resources], cause: &str) {
        self.resources.iter_mut().zip(start).for_each(|(resources, start)| resources.take(resource, start));
        self.notes.retain(|note| note.resource != resource || note.cap == Cap::Inadmissible);
        if resource == Resource::Cpu {
            self.boosted.clear();
        }
        for (container, _) in self.sized.extract_if(.., |(_, sized)| *sized == resource) {
            self.notes.push(Note {
                container,
                resource,
                cap: Cap::Inadmissible,
                rule: format!("at that size {cause}"),
            });
        }
    }

    pub(super) fn note(&mut self, container: usize, resource: Resource, cap: Cap, rule: String) {
        if !self.notes.iter().any(|note| (note.container, note.resource, note.cap) == (container, resource, cap)) {
            self.notes.push(Note { container, resource, cap, rule });
        }
    }
}
