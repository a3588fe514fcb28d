//! Why a pod is being sized, which decides the rules that apply.

use podfit_api::slim::Container;
use podfit_api::{Amount, Resource};

/// Why a pod is being sized.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// It is being created.
    Admit,
    /// To foresee what its replacement would get, once any start-up boost has ended.
    Replace,
    /// It is to be resized where it runs.
    Resize(InPlace<'a>),
}

#[derive(Clone, Copy)]
pub struct InPlace<'a> {
    /// A container's memory use, if there is a fresh sample.
    pub usage: &'a dyn Fn(&Container) -> Option<Amount>,
    /// Whether this resource of a container may change.
    pub moves: &'a dyn Fn(&Container, Resource) -> bool,
    /// Whether to lower no memory limit at all.
    pub keep_memory_limits: bool,
}

/// Whether a running pod may be the one that tries lower limits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Leads,
    Follows,
}
