//! Chooses one of the groups that would help.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use podfit_api::{Amount, Resource};
use regex_lite::Regex;

use crate::packing::{Packing, Wish};
use crate::pass::Pass;
use crate::settings::Expander;

/// The patterns of the `priority` expander. The highest number wins.
#[derive(Clone, Debug, Default)]
pub struct Priorities(Vec<(i64, Regex)>);

impl Priorities {
    pub fn new(patterns: &BTreeMap<i64, Vec<String>>) -> Result<Self, String> {
        let all = patterns.iter().flat_map(|(priority, patterns)| patterns.iter().map(|pattern| (*priority, pattern)));
        let compiled = all.map(|(priority, pattern)| match Regex::new(pattern) {
            Ok(regex) => Ok((priority, regex)),
            Err(cause) => Err(format!("{pattern:?} is not a regular expression: {cause}")),
        });
        compiled.collect::<Result<_, _>>().map(Self)
    }

    fn of(&self, group: &str) -> Option<i64> {
        self.0.iter().filter(|(_, pattern)| pattern.is_match(group)).map(|(priority, _)| *priority).max()
    }
}

pub(crate) fn choose<'p>(
    mut options: Vec<&'p Packing>,
    wishes: &[Wish<'_>],
    priorities: &Priorities,
    pass: &Pass<'_>,
) -> Option<&'p Packing> {
    for expander in pass.settings.expander.iter().chain([&Expander::Random]) {
        let merit = |option: &Packing| {
            let id = &pass.groups[option.group].group.id;
            match expander {
                Expander::LeastWaste => used_share(option, wishes, pass),
                Expander::MostPods => option.helped.len() as i64,
                Expander::LeastNodes => -i64::from(option.nodes),
                Expander::Priority => priorities.of(id).unwrap_or(i64::MIN),
                Expander::Random => BuildHasherDefault::<DefaultHasher>::default().hash_one((id, pass.now)) as i64,
            }
        };
        let best = options.iter().map(|option| merit(option)).max()?;
        options.retain(|option| merit(option) == best);
    }
    options.first().copied()
}

/// The requested shares of the new nodes' CPU and memory capacity, added up in millionths.
fn used_share(option: &Packing, wishes: &[Wish<'_>], pass: &Pass<'_>) -> i64 {
    let Some(template) = &pass.groups[option.group].template else { return 0 };
    let share = |resource: Resource| {
        let requested: Amount = option.helped.iter().map(|index| wishes[*index].needs[resource]).sum();
        requested.scale(1_000_000, template.capacity()[resource].milli().saturating_mul(option.nodes.into()).max(1))
    };
    Resource::ALL.into_iter().map(share).sum::<Amount>().milli()
}
