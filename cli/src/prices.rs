//! What CPU and memory cost, if the user says so.

use podfit_api::{Amount, ByResource, Resource};

use crate::units::share;

const HOURS_A_MONTH: f64 = 730.0;

#[derive(clap::Args)]
#[group(id = "prices")]
pub struct Flags {
    /// What one core costs an hour
    #[arg(long, value_name = "PRICE", requires = "memory_price", value_parser = price)]
    cpu_price: Option<f64>,
    /// What one GiB of memory costs an hour
    #[arg(long, value_name = "PRICE", requires = "cpu_price", value_parser = price)]
    memory_price: Option<f64>,
    /// What to put before a cost
    #[arg(long, value_name = "TEXT", default_value = "$")]
    currency: String,
}

#[derive(Clone, Copy)]
pub struct Prices<'a> {
    /// For a core or a GiB.
    hourly: ByResource<f64>,
    currency: &'a str,
}

impl Flags {
    pub fn prices(&self) -> Option<Prices<'_>> {
        Some(Prices {
            hourly: ByResource { cpu: self.cpu_price?, memory: self.memory_price? },
            currency: &self.currency,
        })
    }
}

impl Prices<'_> {
    pub fn monthly(&self, amounts: ByResource<Amount>) -> f64 {
        let unit = ByResource { cpu: Resource::Cpu.amount(1000), memory: Resource::Memory.amount(1 << 30) };
        Resource::ALL.map(|r| share(amounts[r], unit[r]) * self.hourly[r] * HOURS_A_MONTH).iter().sum()
    }

    /// A month's cost, as `$1,234` or `-$7.50`.
    pub fn spell(&self, amounts: ByResource<Amount>) -> String {
        let cost = self.monthly(amounts);
        let mut digits = format!("{:.*}", if cost.abs() < 100.0 { 2 } else { 0 }, cost.abs());
        for at in (1..digits.find('.').unwrap_or(digits.len()).saturating_sub(2)).rev().step_by(3) {
            digits.insert(at, ',');
        }
        format!("{}{}{digits}", if cost <= -0.005 { "-" } else { "" }, self.currency)
    }
}

fn price(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_start_matches(['$', '€', '£']).parse().ok();
    number.filter(|price| (0.0..1e9).contains(price)).ok_or("write a number with a decimal point, such as 0.032")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_is_730_hours_of_cores_and_gibibytes() {
        let prices = Prices { hourly: ByResource { cpu: price("$0.04").unwrap(), memory: 0.005 }, currency: "$" };
        let cost = |cpu: &str, memory: &str| {
            prices.spell(ByResource { cpu: cpu.parse().unwrap(), memory: memory.parse().unwrap() })
        };
        assert_eq!([cost("500m", "2Gi"), cost("-10", "0"), cost("40k", "0")], ["$21.90", "-$292", "$1,168,000"]);
        assert!(["0,04", "-1", "NaN"].iter().all(|text| price(text).is_err()));
    }
}
