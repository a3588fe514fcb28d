//! What the VPAs have saved, by workload and by namespace, in words, as a table and as JSON.

use std::collections::BTreeMap;

use podfit_api::slim::Owner;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource};
use podfit_savings::{Cost, Savings, savings};
use serde_json::{Value, json};

use crate::page::{self, Cell, Page, count};
use crate::prices::Prices;
use crate::snapshot::Snapshot;
use crate::units::{in_words, roughly, spelt};

pub const NODES_CAVEAT: &str = "A freed request saves money only once a node is removed.";

pub struct Results<'a> {
    /// By namespace, each with its VPAs in the order in which they were given.
    pub namespaces: BTreeMap<&'a str, Vec<(&'a Vpa, Savings)>>,
    pub total: Savings,
    /// The part of the total that belongs to VPAs with thin history.
    pub thin: Savings,
    pub prices: Option<Prices<'a>>,
}

impl<'a> Results<'a> {
    pub fn of(snapshot: &Snapshot, vpas: &[&'a Vpa], prices: Option<Prices<'a>>) -> Self {
        let mut results =
            Self { namespaces: BTreeMap::new(), total: Savings::default(), thin: Savings::default(), prices };
        for &vpa in vpas {
            let own = savings(snapshot.world.space(vpa.ns()), vpa);
            results.namespaces.entry(vpa.ns()).or_default().push((vpa, own));
            results.total = results.total + own;
            if snapshot.histories.is_thin(vpa) {
                results.thin = results.thin + own;
            }
        }
        results
    }

    /// Whether any pod has been changed.
    pub fn has_changes(&self) -> bool {
        self.total.original != self.total.current || self.total.cost != Cost::default()
    }

    /// "Compared with their templates, the pods now request 2.0 cores of CPU less, which is worth $46.72 a month."
    pub fn saved_in_words(&self) -> String {
        format!("Compared with their templates, the pods now request {}.", self.difference(self.total.saved()))
    }

    /// "At their targets, the pods would request 2.0 cores of CPU less, which is worth $46.72 a month."
    pub fn possible_in_words(&self) -> String {
        format!("At their targets, the pods would request {}.", self.difference(self.total.possible()))
    }

    /// "Since 2026-03-01, that took 2 evictions and 5 resizes, with 0 OOM kills and 0 rollbacks."
    pub fn cost_in_words(&self) -> String {
        let [evictions, resizes, kills, rollbacks] =
            disruptions(self.total.cost).map(|(noun, n)| count(n as usize, noun));
        let since = day(&self.total).map_or("That".into(), |day| format!("Since {day}, that"));
        format!("{since} took {evictions} and {resizes}, with {kills} and {rollbacks}.")
    }

    fn difference(&self, saving: ByResource<Amount>) -> String {
        let less = in_words(saving).map(|amounts| format!("{amounts} less"));
        let more = in_words(negated(saving)).map(|amounts| format!("{amounts} more"));
        let parts: Vec<_> = less.into_iter().chain(more).collect();
        if parts.is_empty() {
            return "the same".into();
        }
        let money = match self.prices {
            Some(prices) if prices.monthly(saving) < 0.0 => {
                format!(", which costs {} a month", prices.spell(negated(saving)))
            }
            Some(prices) => format!(", which is worth {} a month", prices.spell(saving)),
            None => String::new(),
        };
        parts.join(" and ") + &money
    }

    pub fn write_summary(&self, page: &mut Page) {
        if self.has_changes() {
            page.line(self.saved_in_words());
            page.line(self.cost_in_words());
        }
        page.line(self.possible_in_words());
        page.line(NODES_CAVEAT);
    }

    /// A row for each VPA, and one for each namespace's sum.
    pub fn write_table(&self, page: &mut Page, with_titles: bool) {
        let mut rows = Vec::new();
        for (namespace, vpas) in &self.namespaces {
            rows.extend(vpas.iter().map(|(vpa, own)| self.row(namespace, vpa.name().into(), own)));
            if with_titles {
                rows.push(self.row(namespace, Cell(page::STRONG, "(all)".into()), &sum(vpas)));
            }
        }
        page.titled_table(rows, with_titles);
    }

    fn row(&self, namespace: &str, name: Cell, savings: &Savings) -> Vec<(&'static str, Cell)> {
        let mut cells = vec![("namespace", namespace.into()), ("name", name), ("pods", savings.pods.into())];
        for (titles, amounts) in [
            (["saved-cpu", "saved-memory", "saved-monthly"], savings.saved()),
            (["possible-cpu", "possible-memory", "possible-monthly"], savings.possible()),
        ] {
            let figures = [Resource::Cpu.spell(amounts.cpu), roughly(Resource::Memory, amounts.memory)];
            let figures = figures.into_iter().chain(self.prices.map(|prices| prices.spell(amounts)));
            cells.extend(titles.into_iter().zip(figures.map(Cell::from)));
        }
        cells.push(("since", day(savings).unwrap_or("-".into()).into()));
        let counts = disruptions(savings.cost).map(|(_, number)| Cell::from(number));
        cells.extend(["evictions", "resizes", "oom-kills", "rollbacks"].into_iter().zip(counts));
        cells
    }

    pub fn json(&self) -> Value {
        let workloads = self.namespaces.values().flatten().map(|(vpa, own)| {
            let workload = Owner::from(&vpa.spec.target_ref).to_string();
            self.item(json!({ "namespace": vpa.ns(), "name": vpa.name(), "workload": workload }), own)
        });
        let namespaces = self.namespaces.iter().map(|(name, vpas)| self.item(json!({ "namespace": name }), &sum(vpas)));
        json!({
            "workloads": workloads.collect::<Value>(),
            "namespaces": namespaces.collect::<Value>(),
            "total": self.item(json!({}), &self.total),
        })
    }

    fn item(&self, mut item: Value, savings: &Savings) -> Value {
        let Cost { evictions, resizes, oom_kills, rollbacks } = savings.cost;
        item["pods"] = json!(savings.pods);
        item["since"] = json!(savings.since);
        item["cost"] =
            json!({ "evictions": evictions, "resizes": resizes, "oomKills": oom_kills, "rollbacks": rollbacks });
        for (key, amounts) in
            [("original", savings.original), ("saved", savings.saved()), ("possible", savings.possible())]
        {
            item[key] = json!(spelt(amounts));
            if let Some(prices) = self.prices {
                item[key]["monthly"] = json!((prices.monthly(amounts) * 100.0).round() / 100.0);
            }
        }
        item
    }
}

pub fn sum(vpas: &[(&Vpa, Savings)]) -> Savings {
    vpas.iter().map(|(_, savings)| *savings).sum()
}

/// Each kind of disruption, with how often it happened.
pub fn disruptions(cost: Cost) -> [(&'static str, u64); 4] {
    [("eviction", cost.evictions), ("resize", cost.resizes), ("OOM kill", cost.oom_kills), ("rollback", cost.rollbacks)]
}

/// The day, in UTC, on which the first pod was changed.
pub fn day(savings: &Savings) -> Option<String> {
    savings.since.map(|since| since.strftime("%F").to_string())
}

fn negated(amounts: ByResource<Amount>) -> ByResource<Amount> {
    ByResource::from_fn(|resource| Amount::ZERO - amounts[resource])
}
