//! What a trigger gives: its metrics, and their values.

/// A metric that a trigger gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// The end of its name, as KEDA forms it.
    pub suffix: String,
    /// The value for one replica. A trigger that only feeds a formula needs none.
    pub target: Option<f64>,
    /// The value above which it is active.
    pub activation: f64,
}

/// A value that was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// Finite, and not negative.
    pub value: f64,
    /// Set when the value is a stand-in that the user should know of.
    pub warning: Option<String>,
    /// Set when the trigger has its own rule for whether it is active.
    pub active: Option<bool>,
}

impl Reading {
    /// The reading for `value`. A negative or infinite value reads as 0, as in KEDA.
    pub fn of(value: f64) -> Self {
        if value.is_finite() {
            Self { value: value.max(0.0), warning: None, active: None }
        } else {
            Self { value: 0.0, warning: Some(format!("the value is {value}, which reads as 0")), active: None }
        }
    }

    /// Whether the trigger is active, given its activation threshold.
    pub fn is_active(&self, activation: f64) -> bool {
        self.active.unwrap_or(self.value > activation)
    }
}
