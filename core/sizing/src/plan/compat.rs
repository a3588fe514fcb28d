//! Names from earlier releases. Programs that use them still compile.

use super::shared::SharedState;
use super::state::VpaState;
use super::step::{Cause, Reason, Step};

#[deprecated(note = "use `SharedState`")]
pub type Fleet = SharedState;

#[deprecated(note = "use `VpaState`")]
pub type Ledger = VpaState;

impl VpaState {
    #[deprecated(note = "use `clear_back_off`")]
    pub fn pardon(&mut self) {
        self.clear_back_off();
    }
}

impl Reason {
    #[deprecated(note = "use `is_transient`")]
    pub fn is_passing(self) -> bool {
        self.is_transient()
    }
}

impl Cause {
    #[deprecated(note = "use `is_urgent`")]
    pub fn is_cure(self) -> bool {
        self.is_urgent()
    }
}

impl Step {
    #[deprecated(note = "use `is_urgent`")]
    pub fn is_cure(&self) -> bool {
        self.is_urgent()
    }
}
