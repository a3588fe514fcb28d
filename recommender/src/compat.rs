//! Paths from earlier releases. Programs that use them still compile.

/// Now in [`podfit_advice`].
pub mod advice {
    pub use podfit_advice::{Advice, advise};
}

/// Now in [`podfit_backfill`].
pub mod archive {
    pub use podfit_backfill::{Backfill as Archive, BackfillFlags as ArchiveFlags, Observer, Target, name_pattern};
}

/// Now in [`podfit_advice`].
pub mod record {
    pub use podfit_advice::{BackfillState as Past, Checkpointed, Key, Record, Tracked, Urgency};
}

/// Now in [`podfit_advice`].
pub mod subject {
    pub use podfit_advice::VpaView as Subject;
}
