//! What every step of one pass reads.

use jiff::Timestamp;
use podfit_world::{DetailedPod, World};

use crate::cluster::Cluster;
use crate::group::Group;
use crate::limits::Totals;
use crate::orders::Orders;
use crate::settings::Settings;
use crate::sizes::Sizes;
use crate::survey::{Class, Survey};
use crate::template::Template;

pub(crate) struct Pass<'a> {
    pub cluster: &'a Cluster,
    pub world: &'a World,
    pub settings: &'a Settings,
    pub now: Timestamp,
    /// In the provider's order, which is also that of the report.
    pub groups: &'a [GroupView<'a>],
    pub sizes: Sizes<'a>,
    /// With the nodes that are on their way, and without those that are leaving.
    pub totals: Totals,
}

pub(crate) struct GroupView<'a> {
    pub group: &'a Group,
    pub survey: Survey<'a>,
    pub orders: Orders,
    pub template: Option<Template>,
    /// How many nodes it may be asked for now, or why none.
    pub may_add: Result<u32, String>,
}

impl GroupView<'_> {
    pub fn upcoming(&self) -> u32 {
        self.orders.awaited + self.survey.in_class(Class::NotStarted).count() as u32
    }
}

impl Pass<'_> {
    pub fn is_expendable(&self, pod: &DetailedPod) -> bool {
        pod.details.rules.priority < self.settings.expendable_pods_priority_cutoff
    }
}
