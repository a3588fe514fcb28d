//! Slim views of built-in objects. Each reads from the object's full JSON and keeps only what podfit uses, so it can be
//! held for every object in a cluster. None can be written back: changes are patches.

mod horizontal;
mod json;
mod meta;
mod namespace;
mod node;
mod pod;
mod pod_json;
mod scheduling;
mod scheduling_json;
mod storage;
mod workload;

#[allow(deprecated)]
pub use crate::compat::Scaler;
pub use horizontal::*;
pub use json::Count;
use json::{is_set, or_default};
pub use meta::*;
pub use namespace::*;
pub use node::*;
pub use pod::*;
pub use scheduling::*;
pub use storage::*;
pub use workload::*;
