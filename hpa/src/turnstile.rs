//! The names that the triggers still use.

pub use crate::soft_limit::{SoftLimit as Turnstile, SoftLimits as Turnstiles};

impl Turnstile {
    pub async fn pass<T>(&self, call: impl Future<Output = T>) -> T {
        self.run("", call).await
    }
}
