//! Would kube-scheduler place this pod, and where?
//!
//! A [`Request`] is a pod to be placed. A [`WhatIf`] is a view of the cluster in which pods and nodes can be added and
//! removed. It answers with a [`Fit`]: yes with a node, no with the rules, or unknown with the cause. It follows the
//! scheduler's default filters, and does not count on preemption. Nothing here does I/O or knows about a VPA.
//!
//! The full answer needs a world whose pods and nodes were read with [`podfit_world::Object::parse_detailed`].
//! [`usable_nodes`] also works without that.

mod answer;
mod check;
mod domains;
mod overlay;
mod request;
mod topology;
mod usable;
mod volumes;
mod what_if;

pub use answer::{Cause, Fit, NodeRoom, Rule, Unfit};
pub use overlay::TemplateNode;
pub use request::Request;
pub use usable::{arriving_nodes, usable_nodes};
pub use what_if::{Claim, WhatIf};

#[cfg(test)]
mod tests;
