//! Names from earlier releases. Programs that use them still compile.

use podfit_api::slim::Pod;

#[deprecated(note = "use `NamespaceIndex`")]
pub type Space = crate::NamespaceIndex;

#[deprecated(note = "use `is_node_bound`")]
pub fn is_resident(pod: &Pod) -> bool {
    crate::is_node_bound(pod)
}
