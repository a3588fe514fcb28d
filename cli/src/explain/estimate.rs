//! One resource of one container: its usage, and the steps from there to the published figures.

use std::time::Duration;

use kube::ResourceExt;
use podfit_api::annotations::Baselines;
use podfit_api::duration::readable;
use podfit_api::slim::Owner;
use podfit_api::vpa::condition;
use podfit_api::{Amount, Resource};
use podfit_model::{Band, Estimate};

use crate::distribution::{Bin, bins};
use crate::histories::Saved;
use crate::page::{self, Cell, Page};
use crate::row::Row;
use crate::snapshot::Snapshot;
use crate::units::{is_bound, readable_upper};

const BINS: usize = 8;
const LONGEST_BAR: f64 = 30.0;

/// What was done, and the figures after it.
type Step = (String, Band<Option<Amount>>);

pub fn write(page: &mut Page, snapshot: &Snapshot, row: &Row<'_>, resource: Resource, saved: Option<&Saved>) {
    let now = snapshot.now.as_second();
    let retraced = saved.and_then(|saved| Some((saved, saved.history.estimate(resource, now, &saved.settings)?)));
    let mut steps = Vec::new();
    if let Some((saved, estimate)) = &retraced {
        draw(page, saved, estimate, resource);
        steps = of_model(saved, estimate, resource, now);
    }
    let modelled = retraced.map(|(_, estimate)| resource.amount(estimate.band.target));
    steps.extend(published(snapshot, row, resource, modelled));

    let figure = |amount: Option<Amount>| amount.map(|amount| resource.readable(amount).into()).unwrap_or_default();
    let upper = |amount: Option<Amount>| match amount {
        Some(amount) if is_bound(resource, amount) => readable_upper(resource, amount).into(),
        Some(_) => "none".into(),
        None => Cell::default(),
    };
    let header = [resource.name(), "lower", "target", "upper"].map(|title| Cell(page::STRONG, title.to_uppercase()));
    let rows = steps
        .into_iter()
        .map(|(what, band)| vec![what.into(), figure(band.lower), figure(band.target), upper(band.upper)]);
    page.table("  ", &[header.into()].into_iter().chain(rows).collect::<Vec<_>>());
}

fn draw(page: &mut Page, saved: &Saved, estimate: &Estimate, resource: Resource) {
    let bins = bins(saved.history.histogram(resource), resource, BINS);
    let tuning = &saved.settings.resources[resource];
    let heaviest = bins.iter().map(|bin| bin.share).fold(0.0, f64::max);
    let percentile = resource.amount(estimate.percentiles.target);
    let row = |Bin { from, to, share }: &Bin| {
        let marked =
            (*from < percentile && percentile <= *to).then(|| format!("◀ p{}", percent(tuning.percentiles.target)));
        let bar = "█".repeat((share / heaviest * LONGEST_BAR).ceil() as usize);
        let range = format!("{}..{}", resource.readable(*from), resource.readable(*to));
        vec![range.into(), format!("{:3.0}%", share * 100.0).into(), bar.into(), marked.unwrap_or_default().into()]
    };
    let what = match resource {
        Resource::Cpu => "CPU samples".into(),
        Resource::Memory => format!("Memory peaks, one for each pod and {}", length(saved.settings.memory_window)),
    };
    if !bins.is_empty() {
        page.line(format_args!("  {what}; weight halves every {}", length(tuning.half_life)));
        page.table("    ", &bins.iter().map(row).collect::<Vec<_>>());
    }
}

/// The estimator's own steps. A floor that changed nothing is left out.
fn of_model(saved: &Saved, estimate: &Estimate, resource: Resource, now: i64) -> Vec<Step> {
    let Saved { history, settings, .. } = saved;
    let tuning = &settings.resources[resource];
    let Band { lower, target, upper } = tuning.percentiles.map(percent);
    let covered = length((estimate.confidence * tuning.confidence_interval as f64) as i64);
    let mut steps = vec![
        (format!("percentiles {lower}, {target} and {upper}"), estimate.percentiles),
        (format!("plus a margin of {}%", percent(settings.margin)), estimate.with_margin),
        (format!("bounds widened for {covered} of history"), estimate.with_confidence),
    ];
    if estimate.with_minimum != estimate.with_confidence {
        steps.push(("raised to its share of the pod minimum".into(), estimate.with_minimum));
    }
    if estimate.band != estimate.with_minimum
        && let Some(floor) = history.oom_floor(now, settings)
    {
        let (since, left) = (length(now - floor.kill.at), length(floor.expires(settings) - now));
        steps.push((format!("raised by an OOM kill {since} ago, for {left} more"), estimate.band));
    }
    steps.into_iter().map(|(what, band)| (what, band.map(|amount| Some(resource.amount(amount))))).collect()
}

/// The published figures, after any steps that lead to them from the estimator's target.
fn published(snapshot: &Snapshot, row: &Row<'_>, resource: Resource, modelled: Option<Amount>) -> Vec<Step> {
    let Some(status) = row.vpa.recommendation(row.container) else { return Vec::new() };
    let only_target = |target| Band { lower: None, target, upper: None };
    let (target, mut steps) = (status.target.get(resource), Vec::new());
    let uncapped = status.uncapped_target.get(resource).or(target);
    if uncapped != modelled
        && let Some(what) = other_model(snapshot, row, resource)
    {
        steps.push((what, only_target(uncapped)));
    } else if modelled.is_some() && uncapped != modelled {
        steps.push(("with newer samples, and rounding".into(), only_target(uncapped)));
    } else if modelled.is_none() && uncapped != target {
        steps.push(("before the policy".into(), only_target(uncapped)));
    }
    let policy = row.vpa.policy(row.container);
    let bounds = [("minAllowed", policy.min(resource)), ("maxAllowed", policy.max(resource))];
    let bounds: Vec<_> =
        bounds.iter().filter_map(|(name, bound)| Some(format!("{name} {}", resource.readable((*bound)?)))).collect();
    let what = match &bounds[..] {
        [] if target < uncapped => "published, within the recommender's maximum".into(),
        [] => "published".into(),
        bounds => format!("published, within {}", bounds.join(" and ")),
    };
    steps.push((
        what,
        Band { lower: status.lower_bound.get(resource), target, upper: status.upper_bound.get(resource) },
    ));
    steps
}

/// What takes the histogram's place, or raises its result, for this resource.
fn other_model(snapshot: &Snapshot, row: &Row<'_>, resource: Resource) -> Option<String> {
    let Row { vpa, container, .. } = *row;
    let target = Owner::from(&vpa.spec.target_ref);
    let mut scalers = snapshot.world.space(vpa.ns()).scalers_of(&target);
    if vpa.holds(condition::SCALED_HORIZONTALLY).is_some()
        && let Some((scaler, aim)) =
            scalers.find_map(|scaler| Some((scaler, scaler.utilization_of(resource, container)?)))
    {
        Some(format!("from total demand, as the HPA {} aims at {}%", scaler.meta.name, aim.percent))
    } else if Baselines::read(vpa.annotations()).get(container, resource).is_some() {
        Some("from recent load, by the adaptive model".into())
    } else {
        let floor = *vpa.tuning().by_nodes[resource].get(container)?;
        Some(format!("at least {} + {} for each node", resource.readable(floor.base), resource.readable(floor.extra)))
    }
}

fn percent(fraction: f64) -> f64 {
    (fraction * 10_000.0).round() / 100.0
}

fn length(seconds: i64) -> String {
    readable(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}
