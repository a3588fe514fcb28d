//! Metric values, which are thousandths of any unit, to and from Kubernetes quantities.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use podfit_api::{Amount, QuantityError, Resource};

/// The thousandths in `text`, rounded up.
pub fn parse(text: &str) -> Result<i64, QuantityError> {
    text.parse().map(Amount::milli)
}

/// The canonical decimal spelling, which the API server stores unchanged.
pub fn format(thousandths: i64) -> Quantity {
    Quantity(Resource::Cpu.spell(Amount::from_milli(thousandths)))
}

/// The whole thousandths in `value`. The slack keeps 1.005 from reading as 1004.
pub fn thousandths(value: f64) -> i64 {
    (value * 1000.0 + 1e-6) as i64
}
