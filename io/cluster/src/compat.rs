//! Names from earlier releases. Programs that use them still compile.
#![allow(deprecated)]

pub use podfit_net::{http, prometheus};
pub use podfit_world::Space;

#[deprecated(note = "use `EventTarget`")]
pub use crate::EventTarget as Subject;

impl crate::scale::Error {
    #[deprecated(note = "use `is_transient`")]
    pub fn is_passing(&self) -> bool {
        self.is_transient()
    }
}
