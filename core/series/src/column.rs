//! Finds the wanted columns among the names that a file has.

use anyhow::{Result, bail};

use crate::text::{quote, words};
use crate::unit::Unit;

/// A figure to read.
#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    /// Its name in podfit's own files, such as `cpu_cores`.
    pub name: &'a str,
    /// What it measures.
    pub unit: Unit,
    /// The flag that names another column, for messages.
    pub flag: &'a str,
    /// That flag's value: a name, or a part of one. With `*` it may match several, of which the highest counts.
    pub chosen: Option<&'a str>,
}

impl Column<'_> {
    /// The positions among `names` of the columns that hold this figure. If it `is_alone`, the caller wants no other
    /// figure from this file.
    pub(crate) fn locate(&self, names: &[&str], is_alone: bool) -> Result<Vec<usize>> {
        let Self { name, flag, .. } = *self;
        let mut found = match self.chosen {
            Some(chosen) => find_chosen(chosen, names),
            None => self.guess(names, is_alone),
        };
        let listed = |positions: &[usize]| list(positions.iter().map(|position| names[*position]));
        match self.chosen {
            Some(chosen) if found.is_empty() => {
                bail!("{flag} is {}, which matches none of {}", quote(chosen), list(names.iter().copied()))
            }
            Some(chosen) if chosen.contains('*') => {}
            None if found.is_empty() => {
                bail!("it has no header for {name}; choose among {} with {flag}", list(names.iter().copied()))
            }
            // Of two columns with podfit's own name, the first counts.
            None if words(names[found[0]]) == words(name) => found.truncate(1),
            _ if found.len() > 1 => bail!(
                "{name} could be any of {}; name one with {flag}, or use a * there for the highest of several",
                listed(&found)
            ),
            _ => {}
        }
        Ok(found)
    }

    fn guess(&self, names: &[&str], is_alone: bool) -> Vec<usize> {
        let own = words(self.name);
        let exact = positions(names, |name| words(name) == own);
        if !exact.is_empty() {
            return exact;
        }
        let measured = positions(names, |name| self.unit != Unit::Count && measures(name) == Some(self.unit));
        if measured.is_empty() && is_alone {
            // A panel's export names its columns after pods or queries.
            return positions(names, |name| !name.is_empty() && (self.unit == Unit::Count || measures(name).is_none()));
        }
        measured
    }
}

/// The resource whose usage a column is named after. Requests and limits are not usage.
fn measures(name: &str) -> Option<Unit> {
    let words = words(name);
    let has = |starts: &[&str]| words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    match (has(&["cpu"]), has(&["memory", "rss"]) || words.iter().any(|word| word == "mem")) {
        _ if has(&["request", "limit", "quota", "throttl"]) => Some(Unit::Count),
        (true, false) => Some(Unit::Cores),
        (false, true) => Some(Unit::Bytes),
        _ => None,
    }
}

/// The names that equal `chosen`, or else those that contain it.
pub(crate) fn find_chosen(chosen: &str, names: &[&str]) -> Vec<usize> {
    let chosen = chosen.to_lowercase();
    let exact = positions(names, |name| name.to_lowercase() == chosen);
    if !exact.is_empty() {
        return exact;
    }
    positions(names, |name| {
        let name = name.to_lowercase();
        let rest = chosen.split('*').try_fold(name.as_str(), |rest, part| Some(rest.split_once(part)?.1));
        !name.is_empty() && rest.is_some()
    })
}

pub(crate) fn positions(names: &[&str], is_wanted: impl Fn(&str) -> bool) -> Vec<usize> {
    (0..names.len()).filter(|position| is_wanted(names[*position])).collect()
}

/// The first few names, for a message.
pub(crate) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut shown: Vec<_> = names.filter(|name| !name.is_empty()).take(9).map(quote).collect();
    if let Some(ninth) = shown.get_mut(8) {
        *ninth = "and more".to_owned();
    }
    if shown.is_empty() { "no columns".to_owned() } else { shown.join(", ") }
}
