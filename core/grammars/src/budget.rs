//! A limit on the work or the memory of one evaluation. It counts instead of reading a clock, so the same input always
//! has the same outcome.

use crate::error::{Error, Result};

pub(crate) struct Budget {
    left: usize,
    /// The message for when nothing is left.
    refusal: &'static str,
}

impl Budget {
    pub fn new(size: usize, refusal: &'static str) -> Self {
        Self { left: size, refusal }
    }

    pub fn spend(&mut self, cost: usize) -> Result<()> {
        self.left = self.left.checked_sub(cost).ok_or_else(|| Error(self.refusal.to_owned()))?;
        Ok(())
    }
}
