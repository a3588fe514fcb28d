//! Numbers, and the units that a cell or a column's name may give them.

use anyhow::{Context, Result, bail, ensure};

use crate::text::{quote, words};

/// What a column measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// CPU, in cores.
    Cores,
    /// Memory, in bytes.
    Bytes,
    /// Anything else, such as requests a second or a queue's length.
    Count,
}

const KIB: f64 = 1024.0;
/// Each unit's spellings and its size. In a column's name, only spellings of two letters or more count, in any case.
type Scales = &'static [(&'static [&'static str], f64)];
const CORES: Scales = &[
    (&["cores", "core"], 1.0),
    (&["m", "mCPU", "millicores", "mcores", "millis"], 1e-3),
    (&["u"], 1e-6),
    (&["n", "nanocores"], 1e-9),
];
const BYTES: Scales = &[
    (&["B", "bytes"], 1.0),
    (&["k", "K", "kB", "KB", "kilobytes"], 1e3),
    (&["M", "MB", "Mil", "megabytes"], 1e6),
    (&["G", "GB", "Bil", "gigabytes"], 1e9),
    (&["T", "TB"], 1e12),
    (&["Ki", "KiB"], KIB),
    (&["Mi", "MiB"], KIB * KIB),
    (&["Gi", "GiB"], KIB * KIB * KIB),
    (&["Ti", "TiB"], KIB * KIB * KIB * KIB),
];
const COUNTS: Scales = &[(&["k", "K"], 1e3), (&["M", "Mil"], 1e6), (&["B", "Bil"], 1e9)];

impl Unit {
    fn scales(self) -> Scales {
        match self {
            Self::Cores => CORES,
            Self::Bytes => BYTES,
            Self::Count => COUNTS,
        }
    }

    /// The largest value that is read.
    fn limit(self) -> f64 {
        match self {
            Self::Cores => 1e6,
            Self::Bytes => 1e14,
            Self::Count => 1e15,
        }
    }
}

/// Reads the values of one column or series.
pub struct Scale<'a> {
    name: &'a str,
    unit: Unit,
    /// The size of the unit that the name gives, as in `Memory (MiB)`.
    named: Option<f64>,
    /// The highest value that came with no unit.
    bare_peak: f64,
}

impl<'a> Scale<'a> {
    pub fn new(name: &'a str, unit: Unit) -> Result<Self> {
        // A label's value, such as a pod's name, says nothing about the unit.
        let words = words(name.split('{').next().unwrap_or(name));
        let has = |spelling: &str| words.iter().any(|word| word.eq_ignore_ascii_case(spelling));
        if unit == Unit::Count {
            return Ok(Self { name, unit, named: Some(1.0), bare_peak: 0.0 });
        }
        ensure!(
            !["%", "percent", "pct"].into_iter().any(has),
            "{} is a percentage; export cores or bytes",
            quote(name)
        );
        let is_counter = has("seconds") && has("total") && !has("rate") && !has("irate");
        ensure!(!is_counter, "{} is a counter; export its rate()", quote(name));
        let ends_with =
            |spelling: &str| name.ends_with(&format!("({spelling})")) || name.ends_with(&format!("_{spelling}"));
        let is_named = |spelling: &&str| if spelling.len() > 1 { has(spelling) } else { ends_with(spelling) };
        // The later units are the more specific, as in `memory_bytes (MiB)`.
        let named = unit.scales().iter().rfind(|(spellings, _)| spellings.iter().any(is_named));
        Ok(Self { name, unit, named: named.map(|(_, size)| *size), bare_peak: 0.0 })
    }

    /// Reads `0.5`, `500m` or `1.25 GiB`.
    pub fn parse(&mut self, cell: &str, decimal_comma: bool) -> Result<f64> {
        let (digits, suffix) =
            cell.split_at(cell.rfind(|c: char| c.is_ascii_digit() || c == '.').map_or(0, |at| at + 1));
        // Grafana writes a rate as `1.2K req/s`.
        let mut suffixes = suffix.split_whitespace().filter(|word| self.unit != Unit::Count || !word.contains('/'));
        let unreadable =
            || format!("{} is {}; write a plain number, with no thousands separator", self.name, quote(cell));
        let size = match (suffixes.next(), suffixes.next()) {
            (None, _) => None,
            (Some(suffix), None) if !digits.is_empty() => {
                let known = self.unit.scales().iter().find(|(spellings, _)| spellings.contains(&suffix));
                Some(known.with_context(|| format!("{} is {}, in an unknown unit", self.name, quote(cell)))?.1)
            }
            _ => bail!(unreadable()),
        };
        let is_whole = self.unit == Unit::Bytes && size.or(self.named).is_none_or(|size| size == 1.0);
        let number = number(digits, decimal_comma, is_whole).with_context(unreadable)?;
        match size {
            Some(size) => self.check(number * size),
            None => self.bare(number),
        }
    }

    /// Takes a number that has no unit of its own.
    pub fn bare(&mut self, number: f64) -> Result<f64> {
        self.bare_peak = self.bare_peak.max(number);
        self.check(number * self.named.unwrap_or(1.0))
    }

    fn check(&self, value: f64) -> Result<f64> {
        let limit = self.unit.limit();
        ensure!(
            (0.0..=limit).contains(&value),
            "{} is {value}, which is not from 0 to {limit}; check its unit",
            self.name
        );
        Ok(value)
    }

    /// Refuses values that name no unit and are very unlikely to be cores or bytes.
    pub fn finish(&self) -> Result<()> {
        let (is_unlikely, examples) = match self.unit {
            Unit::Cores => (self.bare_peak > 64.0, "\"CPU (millicores)\" or \"CPU (cores)\""),
            Unit::Bytes => (self.bare_peak > 0.0 && self.bare_peak < 1e5, "\"Memory (MiB)\" or \"Memory (bytes)\""),
            Unit::Count => return Ok(()),
        };
        ensure!(
            self.named.is_some() || !is_unlikely,
            "the unit of {} is unclear, since its peak is {}; put the unit in its name, like {examples}",
            quote(self.name),
            self.bare_peak
        );
        Ok(())
    }

    /// Takes values that name no unit as cores or bytes, whatever their size.
    pub fn trust(&mut self) {
        self.named.get_or_insert(1.0);
    }
}

/// A finite number. A value that `is_whole` has no thousandths, so `1.200` there may well be twelve hundred.
pub fn number(text: &str, decimal_comma: bool, is_whole: bool) -> Option<f64> {
    if decimal_comma && is_whole && is_one_group(text) {
        return None;
    }
    let number = if decimal_comma { text.replace(',', ".").parse() } else { text.parse() };
    number.ok().filter(|number: &f64| number.is_finite())
}

/// Whether a cell looks like `1,200` or `524.288`.
fn is_one_group(cell: &str) -> bool {
    cell.split_once(['.', ',']).is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len())
            && head != "0"
            && tail.len() == 3
            && tail.bytes().all(|byte| byte.is_ascii_digit())
    })
}
