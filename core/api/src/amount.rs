//! Exact amounts of CPU and memory.
//!
//! Kubernetes compares quantities in thousandths, and users do write fractions of a byte (`0.1Gi`), so an [`Amount`]
//! counts thousandths of a core or of a byte. What podfit itself chooses is always a whole millicore or byte.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Index, IndexMut, Sub};

use serde::{Deserialize, Serialize};

/// Thousandths of a core or of a byte. Arithmetic saturates, at about 8 PiB.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(
    /// Counted up from `i64::MIN`, which is left out. So an `Option<Amount>`, of which each container has several, is no
    /// larger than an amount.
    NonZeroU64,
);

impl Amount {
    pub const ZERO: Self = Self::from_milli(0);
    pub const MAX: Self = Self::from_milli(i64::MAX);

    pub const fn from_milli(milli: i64) -> Self {
        match NonZeroU64::new(milli.abs_diff(i64::MIN)) {
            Some(above_least) => Self(above_least),
            None => Self(NonZeroU64::MIN),
        }
    }

    pub const fn milli(self) -> i64 {
        i64::MIN.wrapping_add_unsigned(self.0.get())
    }

    /// `self × numerator / denominator`, rounded down. Dividing by zero gives [`Amount::MAX`].
    pub fn scale(self, numerator: i64, denominator: i64) -> Self {
        let product = i128::from(self.milli()) * i128::from(numerator);
        product.checked_div_euclid(denominator.into()).map_or(Self::MAX, Self::saturate)
    }

    /// As [`Amount::scale`], rounded up.
    pub fn scale_up(self, numerator: i64, denominator: i64) -> Self {
        let product = i128::from(self.milli()) * i128::from(numerator);
        (-product).checked_div_euclid(denominator.into()).map_or(Self::MAX, |quotient| Self::saturate(-quotient))
    }

    fn saturate(milli: i128) -> Self {
        Self::from_milli(milli.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl Default for Amount {
    fn default() -> Self {
        Self::ZERO
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Amount").field(&self.milli()).finish()
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_milli(self.milli().saturating_add(other.milli()))
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::from_milli(self.milli().saturating_sub(other.milli()))
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// A resource that podfit sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// The key in a Kubernetes resource list.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|resource| resource.name() == name)
    }

    /// The smallest step that podfit takes: a millicore or a byte.
    pub const fn grain(self) -> Amount {
        match self {
            Self::Cpu => Amount::from_milli(1),
            Self::Memory => Amount::from_milli(1000),
        }
    }

    /// So many millicores or bytes.
    pub const fn amount(self, whole: i64) -> Amount {
        Amount::from_milli(whole.saturating_mul(self.grain().milli()))
    }

    /// The amount in millicores or bytes, rounded up as Kubernetes does.
    pub fn whole(self, amount: Amount) -> i64 {
        -(-amount.milli()).div_euclid(self.grain().milli())
    }

    /// Rounds down to a whole millicore or byte.
    pub fn floor(self, amount: Amount) -> Amount {
        self.amount(amount.milli().div_euclid(self.grain().milli()))
    }

    /// Rounds up to a whole millicore or byte.
    pub fn ceil(self, amount: Amount) -> Amount {
        self.amount(self.whole(amount))
    }

    /// The exact amount in Kubernetes' canonical spelling: `587m`, `2`, `1238659775`, `250Mi`.
    pub fn spell(self, amount: Amount) -> String {
        if amount.milli() % 1000 != 0 {
            return format!("{}m", amount.milli());
        }
        let (base, suffixes) = match self {
            Self::Cpu => (1000, ["", "k", "M", "G", "T", "P"]),
            Self::Memory => (1024, ["", "Ki", "Mi", "Gi", "Ti", "Pi"]),
        };
        let (mut value, mut step) = (amount.milli() / 1000, 0);
        while value != 0 && value % base == 0 && step + 1 < suffixes.len() {
            (value, step) = (value / base, step + 1);
        }
        format!("{value}{}", suffixes[step])
    }

    /// The amount for people to read, still a valid quantity: memory is rounded up to whole `Mi`.
    pub fn readable(self, amount: Amount) -> String {
        const MEBIBYTE: i64 = 1000 << 20;
        match self {
            Self::Memory if amount.milli().unsigned_abs() >= MEBIBYTE as u64 => {
                let mebibytes = amount.scale_up(1, MEBIBYTE).milli().min(i64::MAX / MEBIBYTE);
                self.spell(Amount::from_milli(mebibytes.saturating_mul(MEBIBYTE)))
            }
            _ => self.spell(amount),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One value for CPU and one for memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ByResource<T> {
    pub cpu: T,
    pub memory: T,
}

impl<T> ByResource<T> {
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }
}

impl<T> Index<Resource> for ByResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for ByResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

/// The CPU and memory of a `resources:` block, which is also its JSON form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(with = "crate::quantity::list", skip_serializing_if = "crate::quantity::list::is_empty")]
    pub requests: ByResource<Option<Amount>>,
    #[serde(with = "crate::quantity::list", skip_serializing_if = "crate::quantity::list::is_empty")]
    pub limits: ByResource<Option<Amount>>,
}

impl Resources {
    /// The request, zero if there is none.
    pub fn request(&self, resource: Resource) -> Amount {
        self.requests[resource].unwrap_or_default()
    }

    /// The limit. Kubernetes takes a limit of zero for none, and so does this.
    pub fn limit(&self, resource: Resource) -> Option<Amount> {
        self.limits[resource].filter(|limit| *limit > Amount::ZERO)
    }

    /// Takes one resource's request and limit from `other`.
    pub fn take(&mut self, resource: Resource, other: &Self) {
        self.requests[resource] = other.requests[resource];
        self.limits[resource] = other.limits[resource];
    }

    /// The larger of each figure.
    pub fn max_each(&self, other: &Self) -> Self {
        Self {
            requests: ByResource::from_fn(|resource| self.requests[resource].max(other.requests[resource])),
            limits: ByResource::from_fn(|resource| self.limits[resource].max(other.limits[resource])),
        }
    }

    /// Whether one resource's request or limit differs from `other`'s.
    pub fn differs(&self, resource: Resource, other: &Self) -> bool {
        (self.requests[resource], self.limits[resource]) != (other.requests[resource], other.limits[resource])
    }

    /// One resource for people to read, as request/limit: `240Mi/1229Mi`, `100m`, `none`.
    pub fn readable(&self, resource: Resource) -> String {
        let request = self.requests[resource].map_or_else(|| "none".into(), |amount| resource.readable(amount));
        match self.limit(resource) {
            Some(limit) => format!("{request}/{}", resource.readable(limit)),
            None => request,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Resource::{Cpu, Memory};
    use super::*;

    #[test]
    fn spells_as_kubernetes_does() {
        for (resource, whole, text) in [
            (Cpu, 587, "587m"),
            (Cpu, 2000, "2"),
            (Cpu, 100_000_000_000_000, "100G"),
            (Cpu, 0, "0"),
            (Memory, 1_238_659_775, "1238659775"),
            (Memory, 262_144_000, "250Mi"),
        ] {
            assert_eq!(resource.spell(resource.amount(whole)), text);
        }
    }

    #[test]
    fn readable_memory_rounds_up_to_mebibytes() {
        assert_eq!(Memory.readable(Memory.amount(1_238_659_775)), "1182Mi");
        assert_eq!(Memory.readable(Memory.amount(3 << 30)), "3Gi");
        assert_eq!(Memory.readable(Amount::MAX), "8796093022Mi");
    }

    #[test]
    fn scaling_rounds_as_asked_and_saturates() {
        assert_eq!(
            (Amount::from_milli(10).scale(1, 3), Amount::from_milli(10).scale_up(1, 3)),
            (Amount::from_milli(3), Amount::from_milli(4))
        );
        assert_eq!((Amount::MAX.scale(3, 2), Amount::from_milli(1).scale(1, 0)), (Amount::MAX, Amount::MAX));
    }

    #[test]
    fn amounts_keep_their_value_and_order_and_an_option_of_one_is_no_larger() {
        let values = [-i64::MAX, -1, 0, 1, i64::MAX];
        let amounts = values.map(Amount::from_milli);
        assert!(amounts.is_sorted() && amounts.map(Amount::milli) == values);
        assert_eq!(Amount::from_milli(i64::MIN), amounts[0]);
        assert_eq!(size_of::<Option<Amount>>(), size_of::<i64>());
    }
}
