//! Amounts of CPU and memory, written for people.

use podfit_api::{Amount, ByResource, Resource};
use podfit_model::MAX_AMOUNT;

/// Whether an upper bound is a real one. With too little history, the recommender publishes its largest amount instead.
pub fn is_bound(resource: Resource, upper: Amount) -> bool {
    upper < resource.amount(MAX_AMOUNT)
}

/// An upper bound for people to read. A short history makes it huge, and then whole cores or gibibytes say enough.
pub fn readable_upper(resource: Resource, upper: Amount) -> String {
    let unit = resource.amount(if resource == Resource::Cpu { 1000 } else { 1 << 30 }).milli();
    let units = upper.scale_up(1, unit);
    resource.readable(if units.milli() > 100 { units.scale(unit, 1) } else { upper })
}

/// A total to three or four digits: `750m`, `12.6 cores`, `512Mi`, `120.6Gi`.
pub fn roughly(resource: Resource, amount: Amount) -> String {
    let units = amount.milli() as f64 / 1000.0;
    let (size, unit) = match resource {
        Resource::Cpu => (1.0, " cores"),
        Resource::Memory if units >= 2f64.powi(40) => (2f64.powi(40), "Ti"),
        Resource::Memory => (2f64.powi(30), "Gi"),
    };
    match units / size {
        _ if amount == Amount::ZERO => "0".into(),
        _ if amount < Amount::ZERO => {
            format!("-{}", roughly(resource, Amount::ZERO - amount.max(Amount::ZERO - Amount::MAX)))
        }
        ..1.0 => resource.readable(amount),
        count => format!("{count:.1}{unit}"),
    }
}

/// The amounts that are above zero, as "6.4 cores of CPU and 11.4Gi of memory". `None` if neither is.
pub fn in_words(amounts: ByResource<Amount>) -> Option<String> {
    let parts = [(Resource::Cpu, "CPU"), (Resource::Memory, "memory")].into_iter();
    let parts = parts.filter(|(resource, _)| amounts[*resource] > Amount::ZERO);
    let parts: Vec<_> = parts.map(|(r, name)| format!("{} of {name}", roughly(r, amounts[r]))).collect();
    (!parts.is_empty()).then(|| parts.join(" and "))
}

/// The exact amounts as Kubernetes quantities, for JSON and YAML.
pub fn spelt(amounts: ByResource<Amount>) -> ByResource<String> {
    ByResource::from_fn(|resource| resource.spell(amounts[resource]))
}

/// `part` as a fraction of `whole`.
pub fn share(part: Amount, whole: Amount) -> f64 {
    part.milli() as f64 / whole.milli().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_huge_upper_bound_is_rounded() {
        let upper = |resource, text: &str| readable_upper(resource, text.parse().unwrap());
        assert_eq!(["1174m", "3623215m"].map(|text| upper(Resource::Cpu, text)), ["1174m", "3624"]);
        assert_eq!(["2477319550", "7291355Mi"].map(|text| upper(Resource::Memory, text)), ["2363Mi", "7121Gi"]);
    }

    #[test]
    fn totals_are_rounded_to_a_unit_that_fits() {
        let rough = |resource, text: &str| roughly(resource, text.parse().unwrap());
        assert_eq!(["0", "750m", "12587m"].map(|text| rough(Resource::Cpu, text)), ["0", "750m", "12.6 cores"]);
        assert_eq!(rough(Resource::Cpu, "-2500m"), "-2.5 cores");
        assert_eq!(
            ["512Mi", "1182Mi", "2560Gi"].map(|text| rough(Resource::Memory, text)),
            ["512Mi", "1.2Gi", "2.5Ti"]
        );
    }
}
