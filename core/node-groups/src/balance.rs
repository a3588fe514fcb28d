//! Shares an order among similar groups.

use std::collections::{BTreeMap, BTreeSet};

use podfit_api::{Amount, Quantity, Resource};

use crate::packing::Packing;
use crate::pass::Pass;
use crate::settings::Settings;
use crate::template::Template;

const IGNORED_LABELS: [&str; 6] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
];

/// How many nodes each group gets, by its place in the pass. Each node goes to the group that is then the smallest.
pub(crate) fn share(winner: &Packing, options: &[&Packing], pass: &Pass<'_>) -> BTreeMap<usize, u32> {
    let template = |option: &Packing| pass.groups[option.group].template.as_ref();
    let joins = |option: &Packing| {
        let takes_the_same = || winner.helped.iter().all(|wish| option.helped.binary_search(wish).is_ok());
        let pair = template(winner).zip(template(option));
        pass.settings.balance_similar_node_groups
            && pair.is_some_and(|(one, other)| are_similar(one, other, pass.settings))
            && takes_the_same()
    };
    let groups = options.iter().filter(|option| option.group == winner.group || joins(option));
    let mut shares: BTreeMap<_, _> = groups.map(|option| (option.group, 0)).collect();
    for _ in 0..winner.nodes {
        let open = shares
            .iter_mut()
            .filter(|(group, share)| pass.groups[**group].may_add.as_ref().is_ok_and(|most| *most > **share));
        if let Some((_, share)) = open.min_by_key(|(group, share)| pass.groups[**group].group.target + **share) {
            *share += 1;
        }
    }
    shares.retain(|_, share| *share > 0);
    shares
}

fn are_similar(one: &Template, other: &Template, settings: &Settings) -> bool {
    let (own, theirs) = (&one.shape, &other.shape);
    let agree = |key: &String| own.labels.get(key) == theirs.labels.get(key);
    if !settings.balancing_label.is_empty() {
        return settings.balancing_label.iter().all(|key| own.labels.contains_key(key) && agree(key));
    }
    let is_ignored =
        |key: &String| IGNORED_LABELS.contains(&key.as_str()) || settings.balancing_ignore_label.contains(key);
    let capacity_ratio = |name: &str| if name == "memory" { settings.memory_difference_ratio } else { 0.0 };
    own.labels.keys().chain(theirs.labels.keys()).all(|key| is_ignored(key) || agree(key))
        && lists_agree(&own.capacity, &theirs.capacity, capacity_ratio)
        && lists_agree(&own.allocatable, &theirs.allocatable, |_| settings.max_allocatable_difference_ratio)
        && Resource::ALL
            .into_iter()
            .all(|of| are_close(one.room[of], other.room[of], settings.max_free_difference_ratio))
}

fn lists_agree(
    one: &BTreeMap<String, Quantity>,
    other: &BTreeMap<String, Quantity>,
    ratio: impl Fn(&str) -> f64,
) -> bool {
    let names: BTreeSet<_> = one.keys().chain(other.keys()).collect();
    let amount = |quantity: Option<&Quantity>| quantity.map(Quantity::amount).unwrap_or_default();
    names.into_iter().all(|name| are_close(amount(one.get(name)), amount(other.get(name)), ratio(name)))
}

fn are_close(one: Amount, other: Amount, ratio: f64) -> bool {
    (one.max(other) - one.min(other)).milli() as f64 <= one.max(other).milli() as f64 * ratio
}
