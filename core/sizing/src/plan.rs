//! What to do about each pod of a VPA, now.
//!
//! First the [trials](crate::trial) are reviewed, and the last evictions are judged. Then, for each pod: is a change due? Can
//! it be made in place? If it takes an eviction, would the replacement be better off? And does the budget allow the
//! disruption? The answer is a [`Step`]: an action, or a [`Hold`] that says why there is none.

mod boost;
mod change;
mod charge;
mod compat;
mod due;
mod eviction;
mod facts;
mod kubelet;
mod marks;
mod need;
mod obstacle;
mod oom_recovery;
mod pending;
mod planner;
mod resize;
mod restore;
mod result;
mod room;
mod shared;
mod state;
mod step;
mod trials;
mod wave;
mod waves;

#[allow(deprecated)]
pub use compat::{Fleet, Ledger};
pub use facts::{Facts, Sample};
pub use marks::refusal_mark;
pub use planner::plan;
pub use result::{OWN_CONDITIONS, Plan};
pub(crate) use shared::UNKNOWN_RESULT;
pub use shared::{CpuReading, SharedState};
pub use state::VpaState;
pub use step::{Cause, Hold, Marks, Reason, Step};
pub use wave::Outcome;
