//! Names from earlier releases. Programs that use them still compile.

use crate::slim::{Container, HorizontalAutoscaler, Pod};

#[deprecated(note = "use `HorizontalAutoscaler`")]
pub type Scaler = HorizontalAutoscaler;

impl Pod {
    #[deprecated(note = "use `long_running`")]
    pub fn lasting(&self) -> impl Iterator<Item = &Container> {
        self.long_running()
    }
}
