//! Kubernetes quantities, read exactly: no floating point touches them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Amount, Resource};

/// The text is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 500m, 2, 256Mi or 1.5Gi")]
pub struct QuantityError(String);

/// A quantity as it was written, with its value. Two are equal when their values are.
#[derive(Clone, Debug)]
pub struct Quantity {
    /// `None` for the plain spelling, which nearly every figure of a recommendation has.
    text: Option<Box<str>>,
    amount: Amount,
}

impl Quantity {
    /// The amount in its canonical spelling.
    pub fn new(resource: Resource, amount: Amount) -> Self {
        Self::spelt(&resource.spell(amount), amount)
    }

    fn spelt(text: &str, amount: Amount) -> Self {
        let plain = Self { text: None, amount };
        if plain.to_string() == text { plain } else { Self { text: Some(text.into()), amount } }
    }

    /// The value, rounded away from zero to a thousandth.
    pub fn amount(&self) -> Amount {
        self.amount
    }

    /// The value as a plain number, for the quantities that are ratios.
    pub fn as_f64(&self) -> f64 {
        self.amount.milli() as f64 / 1000.0
    }

    /// Whether it is a whole number of millicores or bytes.
    pub fn is_whole(&self, resource: Resource) -> bool {
        evaluate(&self.to_string()).is_some_and(|value| !value.rounded) && resource.floor(self.amount) == self.amount
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.amount == other.amount
    }
}

impl Eq for Quantity {}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.text, self.amount.milli()) {
            (Some(text), _) => f.write_str(text),
            (None, milli) if milli % 1000 == 0 => write!(f, "{}", milli / 1000),
            (None, milli) => write!(f, "{milli}m"),
        }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        Ok(Self::spelt(text.trim(), text.parse()?))
    }
}

impl FromStr for Amount {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        evaluate(text.trim()).map(|value| value.amount).ok_or_else(|| QuantityError(text.chars().take(64).collect()))
    }
}

struct Value {
    amount: Amount,
    rounded: bool,
}

/// Works on decimal digits, so that any number of them stays exact until the one rounding at the end.
fn evaluate(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_len = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_len);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (power_of_1024, power_of_ten) = scale_of(suffix)?;

    // Least significant first.
    let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
    for _ in 0..power_of_1024 {
        digits.extend([0; 4]);
        let mut carry = 0;
        for digit in &mut digits {
            carry += u32::from(*digit) * 1024;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
    }
    let shift = i64::from(power_of_ten) + 3 - fraction.len() as i64;
    let (dropped, kept) = digits.split_at(usize::try_from(-shift).unwrap_or(0).min(digits.len()));
    let rounded = dropped.iter().any(|digit| *digit != 0);
    let milli = (kept.iter().rev())
        .fold(0i64, |sum, digit| sum.saturating_mul(10).saturating_add((*digit).into()))
        .saturating_mul(10i64.saturating_pow(shift.clamp(0, 19) as u32))
        .saturating_add(rounded.into());
    Some(Value { amount: Amount::from_milli(if text.starts_with('-') { -milli } else { milli }), rounded })
}

/// The powers of 1024 and of ten that a suffix stands for.
fn scale_of(suffix: &str) -> Option<(usize, i32)> {
    if let Some(step) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix) {
        return Some((step + 1, 0));
    }
    match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix) {
        Some(step) => Some((0, step as i32 * 3 - 9)),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

/// Reads a JSON string or number as anything that parses from a quantity's text.
struct Visitor<T>(std::marker::PhantomData<T>);

impl<T: FromStr<Err = QuantityError>> de::Visitor<'_> for Visitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 500m or 256Mi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor(Default::default()))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor(Default::default()))
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        })
    }
}

/// The JSON form of a resource list, of which only CPU and memory are kept.
pub(crate) mod list {
    use super::*;
    use crate::ByResource;

    type List = ByResource<Option<Amount>>;

    pub fn is_empty(list: &List) -> bool {
        *list == List::default()
    }

    pub fn serialize<S: Serializer>(list: &List, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Resource::ALL.into_iter().filter_map(|r| Some((r.name(), r.spell(list[r]?)))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List, D::Error> {
        Ok(Option::deserialize(deserializer)?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_every_spelling() {
        for (text, milli) in [
            ("500m", 500),
            ("0.5", 500),
            (".5", 500),
            ("+2.", 2000),
            ("-1.5", -1500),
            ("1k", 1_000_000),
            ("1e3", 1_000_000),
            ("12E-2", 120),
            ("1Ki", 1_024_000),
            ("0.1Gi", 107_374_182_400),
            ("0.000000000000000001Ei", 1153),
            ("123456789n", 124),
            ("1u", 1),
            ("1e-999999", 1),
            ("0e999999", 0),
            ("1E", i64::MAX),
            ("99999999999999999999999Ei", i64::MAX),
            (" 1 ", 1000),
        ] {
            assert_eq!(text.parse(), Ok(Amount::from_milli(milli)), "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", ".", "Mi", "1K", "1mi", "1GB", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1,5", "１"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }

    #[test]
    fn knows_a_fraction_of_a_millicore_or_byte() {
        let whole = |text: &str, resource| text.parse::<Quantity>().unwrap().is_whole(resource);
        assert!(whole("0.001", Resource::Cpu) && whole("1.5Gi", Resource::Memory));
        assert!(!whole("0.1m", Resource::Cpu) && !whole("0.1Gi", Resource::Memory) && !whole("100m", Resource::Memory));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn spelling_round_trips(milli in 0..i64::MAX, shift in 0..60, factor in prop::sample::select(vec![1i64, 1000, 1_024_000])) {
            let amount = Amount::from_milli((milli >> shift) / factor * factor);
            for resource in Resource::ALL {
                prop_assert_eq!(resource.spell(amount).parse(), Ok(amount));
            }
        }

        #[test]
        fn accepted_text_survives_json(text in "[+-]?[0-9]{1,25}(\\.[0-9]{0,25})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,3})?") {
            let quantity: Quantity = text.parse().unwrap();
            let back: Quantity = serde_json::from_str(&serde_json::to_string(&quantity).unwrap()).unwrap();
            prop_assert_eq!((back.to_string(), back), (text, quantity));
        }
    }
}
