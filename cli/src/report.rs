//! `report`: the figures for one page about reserved, used and recommended resources.

mod chart;
mod html;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;
use podfit_api::{Amount, ByResource, Resource};

use crate::checkpoints::Checkpoints;
use crate::connection::Connection;
use crate::page::{Page, notice};
use crate::row::{Figures, Row};
use crate::selection::Selection;
use crate::snapshot::Snapshot;

const HOURS_A_MONTH: f64 = 730.0;
/// How many containers each ranking shows.
const RANKED: usize = 10;
/// A request within this share of its target is neither wasteful nor starved.
const TOLERANCE: f64 = 0.1;

/// Writes one HTML page of what is reserved, used and recommended
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The file to write; - for standard output
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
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

struct Report<'a> {
    scope: String,
    now: Timestamp,
    /// The one that reserves most comes first.
    namespaces: Vec<(&'a str, Tally)>,
    total: Tally,
    wasteful: Vec<&'a Row<'a>>,
    starved: Vec<&'a Row<'a>>,
    checkpoints: &'a Checkpoints,
    prices: Option<Prices<'a>>,
}

/// The sums over some running pods.
#[derive(Clone, Copy, Default)]
struct Tally {
    pods: usize,
    /// The pods that have a VPA.
    covered: usize,
    reserved: ByResource<Amount>,
    /// `None` without metrics.
    used: ByResource<Option<Amount>>,
    /// Targets, and the present requests where there is none.
    recommended: ByResource<Amount>,
}

struct Prices<'a> {
    /// For a core or a GiB.
    hourly: ByResource<f64>,
    currency: &'a str,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let snapshot = Snapshot::take_with_warnings(connection).await?;
    let checkpoints = Checkpoints::list(connection).await;
    let vpas = args.selection.vpas(&snapshot.world, connection)?;
    let rows: Vec<_> = vpas.iter().flat_map(|vpa| Row::all(&snapshot, vpa)).collect();
    let is_narrowed = !args.selection.names.is_empty() || args.selection.selector.is_some();
    let chosen = is_narrowed.then(|| vpas.iter().map(|vpa| (vpa.ns(), vpa.name())).collect());
    let (mut namespaces, total) = tallies(&snapshot, chosen.as_ref());

    let hourly = args.cpu_price.zip(args.memory_price).map(|(cpu, memory)| ByResource { cpu, memory });
    let prices = hourly.map(|hourly| Prices { hourly, currency: &args.currency });
    // Without prices, all the CPU that is in play counts as much as all the memory.
    let worth = |amounts: ByResource<Amount>| match &prices {
        Some(prices) => prices.monthly(amounts),
        None => Resource::ALL.map(|r| share(amounts[r], total.reserved[r].max(total.recommended[r]))).iter().sum(),
    };
    namespaces.sort_by(|(a, one), (b, other)| worth(other.reserved).total_cmp(&worth(one.reserved)).then(a.cmp(b)));
    let wasteful = rank(&rows, |row| worth(ByResource::from_fn(|resource| waste(&row.figures[resource]))));
    let starved =
        rank(&rows, |row| Resource::ALL.map(|resource| lack(&row.figures[resource])).into_iter().fold(0.0, f64::max));

    let (scope, now, checkpoints) = (connection.whole_scope(), snapshot.now, &checkpoints);
    let html = html::page(&Report { scope, now, namespaces, total, wasteful, starved, checkpoints, prices });
    if args.out.as_os_str() == "-" {
        html.lines().for_each(|line| page.line(line));
    } else {
        std::fs::write(&args.out, html).with_context(|| format!("cannot write {}", args.out.display()))?;
        notice(format_args!("Wrote {}.", args.out.display()));
    }
    Ok(())
}

/// By namespace, and in all. With `chosen`, only the pods of those VPAs count.
fn tallies<'a>(snapshot: &'a Snapshot, chosen: Option<&HashSet<(&str, &str)>>) -> (Vec<(&'a str, Tally)>, Tally) {
    let (mut namespaces, mut total) = (Vec::new(), Tally::default());
    for (name, space) in snapshot.world.spaces() {
        let mut own = Tally::default();
        for pod in space.pods().filter(|pod| pod.is_live()) {
            let vpa = space.vpa_for(pod);
            if chosen.is_some_and(|chosen| vpa.is_none_or(|vpa| !chosen.contains(&(vpa.ns(), vpa.name())))) {
                continue;
            }
            for tally in [&mut own, &mut total] {
                tally.pods += 1;
                tally.covered += usize::from(vpa.is_some());
                for (container, resource) in
                    pod.long_running().flat_map(|container| Resource::ALL.map(|r| (container, r)))
                {
                    let sizing = vpa.filter(|vpa| vpa.policy(&container.name).controls(resource));
                    let target = sizing.and_then(|vpa| vpa.recommendation(&container.name)?.target.get(resource));
                    let request = container.current().request(resource);
                    tally.reserved[resource] = tally.reserved[resource] + request;
                    tally.recommended[resource] = tally.recommended[resource] + target.unwrap_or(request);
                    if let Some(used) = snapshot.used(pod, &container.name, resource) {
                        tally.used[resource] = Some(tally.used[resource].unwrap_or_default() + used);
                    }
                }
            }
        }
        namespaces.extend((own.pods > 0).then_some((name, own)));
    }
    (namespaces, total)
}

/// The rows with the highest scores above zero, among those that have pods.
fn rank<'a>(rows: &'a [Row<'a>], score: impl Fn(&Row<'_>) -> f64) -> Vec<&'a Row<'a>> {
    let mut ranked: Vec<_> = rows.iter().filter(|row| row.pods > 0 && score(row) > 0.0).collect();
    ranked.sort_by(|one, other| score(other).total_cmp(&score(one)));
    ranked.truncate(RANKED);
    ranked
}

/// What all pods together would give up.
fn waste(figures: &Figures) -> Amount {
    if figures.change().is_some_and(|percent| percent < -100.0 * TOLERANCE) { figures.freed } else { Amount::ZERO }
}

/// The share of its target that a pod lacks.
fn lack(figures: &Figures) -> f64 {
    let Some(target) = figures.target else { return 0.0 };
    Some(share(target - figures.request.unwrap_or_default(), target)).filter(|lack| *lack > TOLERANCE).unwrap_or(0.0)
}

fn share(part: Amount, whole: Amount) -> f64 {
    part.milli() as f64 / whole.milli().max(1) as f64
}

impl Prices<'_> {
    fn monthly(&self, amounts: ByResource<Amount>) -> f64 {
        let unit = ByResource { cpu: Resource::Cpu.amount(1000), memory: Resource::Memory.amount(1 << 30) };
        Resource::ALL.map(|r| share(amounts[r], unit[r]) * self.hourly[r] * HOURS_A_MONTH).iter().sum()
    }

    /// A month's cost, as `$1,234` or `-$7.50`.
    fn spell(&self, amounts: ByResource<Amount>) -> String {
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
