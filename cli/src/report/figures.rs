//! The figures in the report.

use std::collections::HashSet;

use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource};

use crate::prices::Prices;
use crate::results::Results;
use crate::row::{Figures, Row};
use crate::snapshot::Snapshot;
use crate::units::share;

/// How many containers each ranking shows.
const RANKED: usize = 10;
/// A request within this share of its target is neither wasteful nor starved.
const TOLERANCE: f64 = 0.1;

pub struct Report<'a> {
    pub snapshot: &'a Snapshot,
    pub scope: String,
    /// Whether it comes from `scan`, where most VPAs do not exist in the cluster.
    pub is_scan: bool,
    pub results: Results<'a>,
    /// The one that reserves most comes first.
    pub namespaces: Vec<(&'a str, Sums)>,
    pub total: Sums,
    rows: Vec<Row<'a>>,
}

/// The sums over some running pods.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub pods: usize,
    /// The pods that have a VPA.
    pub covered: usize,
    pub reserved: ByResource<Amount>,
    /// `None` without metrics.
    pub used: ByResource<Option<Amount>>,
    /// Targets, and the present requests where there is none.
    pub recommended: ByResource<Amount>,
}

impl<'a> Report<'a> {
    /// If `is_narrowed`, the pods that belong to none of `vpas` are left out.
    pub fn new(
        snapshot: &'a Snapshot,
        vpas: &[&'a Vpa],
        is_narrowed: bool,
        scope: String,
        prices: Option<Prices<'a>>,
    ) -> Self {
        let chosen = is_narrowed.then(|| vpas.iter().map(|vpa| (vpa.ns(), vpa.name())).collect());
        let (mut namespaces, total) = sums(snapshot, chosen.as_ref());
        let rows = vpas.iter().flat_map(|vpa| Row::all(snapshot, vpa)).collect();
        let results = Results::of(snapshot, vpas, prices);
        let mut report = Self { snapshot, scope, is_scan: false, results, namespaces: Vec::new(), total, rows };
        let worth = |sums: &Sums| report.worth(sums.reserved);
        namespaces.sort_by(|(a, one), (b, other)| worth(other).total_cmp(&worth(one)).then(a.cmp(b)));
        report.namespaces = namespaces;
        report
    }

    /// A figure by which to rank amounts. Without prices, all the CPU in the report counts as much as all its memory.
    pub fn worth(&self, amounts: ByResource<Amount>) -> f64 {
        let Sums { reserved, recommended, .. } = self.total;
        match self.results.prices {
            Some(prices) => prices.monthly(amounts),
            None => Resource::ALL.map(|r| share(amounts[r], reserved[r].max(recommended[r]))).iter().sum(),
        }
    }

    pub fn wasteful(&self) -> Vec<&Row<'a>> {
        self.rank(|row| self.worth(ByResource::from_fn(|resource| waste(&row.figures[resource]))))
    }

    pub fn starved(&self) -> Vec<&Row<'a>> {
        self.rank(|row| lack(&row.figures.cpu).max(lack(&row.figures.memory)))
    }

    /// The rows with the highest scores above zero, among those that have pods. Those with thin history come last.
    fn rank(&self, score: impl Fn(&Row<'_>) -> f64) -> Vec<&Row<'a>> {
        let mut ranked: Vec<_> = self.rows.iter().filter(|row| row.pods > 0 && score(row) > 0.0).collect();
        ranked.sort_by(|one, other| {
            one.has_thin_history.cmp(&other.has_thin_history).then(score(other).total_cmp(&score(one)))
        });
        ranked.truncate(RANKED);
        ranked
    }
}

/// By namespace, and in all. With `chosen`, only the pods of those VPAs count.
fn sums<'a>(snapshot: &'a Snapshot, chosen: Option<&HashSet<(&str, &str)>>) -> (Vec<(&'a str, Sums)>, Sums) {
    let (mut namespaces, mut total) = (Vec::new(), Sums::default());
    for (name, space) in snapshot.world.spaces() {
        let mut own = Sums::default();
        for pod in space.pods().filter(|pod| pod.is_live()) {
            let vpa = space.vpa_for(pod);
            if chosen.is_some_and(|chosen| vpa.is_none_or(|vpa| !chosen.contains(&(vpa.ns(), vpa.name())))) {
                continue;
            }
            for sums in [&mut own, &mut total] {
                sums.pods += 1;
                sums.covered += usize::from(vpa.is_some());
                for (container, resource) in
                    pod.long_running().flat_map(|container| Resource::ALL.map(|r| (container, r)))
                {
                    let sizing = vpa.filter(|vpa| vpa.policy(&container.name).controls(resource));
                    let target = sizing.and_then(|vpa| vpa.recommendation(&container.name)?.target.get(resource));
                    let request = container.current().request(resource);
                    sums.reserved[resource] = sums.reserved[resource] + request;
                    sums.recommended[resource] = sums.recommended[resource] + target.unwrap_or(request);
                    if let Some(used) = snapshot.used(pod, &container.name, resource) {
                        sums.used[resource] = Some(sums.used[resource].unwrap_or_default() + used);
                    }
                }
            }
        }
        namespaces.extend((own.pods > 0).then_some((name, own)));
    }
    (namespaces, total)
}

/// What all pods together would give up.
fn waste(figures: &Figures) -> Amount {
    if figures.change().is_some_and(|percent| percent < -100.0 * TOLERANCE) { figures.freed } else { Amount::ZERO }
}

/// The share of what it needs that a pod lacks. The pod minimum and `minAllowed` are not need.
fn lack(figures: &Figures) -> f64 {
    let Some(need) = figures.need else { return 0.0 };
    let lack = share(need - figures.request.unwrap_or_default(), need);
    if lack > TOLERANCE { lack } else { 0.0 }
}
