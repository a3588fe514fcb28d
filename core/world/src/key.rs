//! The key of a VPA.

use std::fmt;
use std::sync::Arc;

use podfit_api::vpa::Vpa;

/// A VPA's namespace and name. It prints as `namespace/name`, and is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VpaKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl VpaKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl From<&Vpa> for VpaKey {
    fn from(vpa: &Vpa) -> Self {
        Self::new(vpa.ns(), vpa.name())
    }
}

impl fmt::Display for VpaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
