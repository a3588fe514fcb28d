//! The report as one page, with no script and nothing to fetch. Every name passes through [`escape`].

use podfit_api::slim::Owner;
use podfit_api::{Amount, ByResource, Resource};
use podfit_savings::Savings;

use super::chart;
use super::figures::{Report, Sums};
use crate::new_pod::NewPod;
use crate::page::count;
use crate::results::{self, NODES_CAVEAT};
use crate::row::Row;
use crate::units::{in_words, roughly, share};

const TITLES: ByResource<&str> = ByResource { cpu: "CPU", memory: "Memory" };
/// How many workloads of each namespace the table of results shows.
const WORKLOADS_SHOWN: usize = 10;

pub(super) fn page(report: &Report<'_>) -> String {
    let Sums { pods, covered, .. } = report.total;
    let (scope, time) = (escape(&report.scope), report.snapshot.now.strftime("%F %H:%M UTC"));
    let body = if pods == 0 {
        "<p>There are no pods to report on.</p>".into()
    } else {
        [
            answer(report),
            results_table(report),
            namespaces(report),
            ranking(report, "Most wasteful", "These would free the most.", &report.wasteful()),
            ranking(report, "Most starved", "These request the smallest share of what they need.", &report.starved()),
        ]
        .join("\n")
    };
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>podfit report</title>
<style>
{style}</style>
<main>
<h1>What podfit {verb}</h1>
<p class="note">{pods} {scope}, {coverage}. {time}.</p>
{body}
<p class="note">Saved is what the pods' templates request, less what the pods request now. Reserved is what containers
request. Used is one reading, taken for this report. Recommended is each target, which allows for peaks; a container
without a target counts as it is. A month is 730 hours.</p>
</main>
</html>
"#,
        style = include_str!("style.css"),
        verb = if report.results.has_changes() { "saves" } else { "could save" },
        pods = count(pods, "pod"),
        coverage = coverage(report, covered),
    )
}

fn coverage(report: &Report<'_>, covered: usize) -> String {
    format!("{covered} {}", if report.is_scan { "scanned" } else { "with a VPA" })
}

/// What is saved now, what could still be saved, and what it cost.
fn answer(report: &Report<'_>) -> String {
    let (results, total) = (&report.results, &report.results.total);
    let mut cards = Vec::new();
    if results.has_changes() {
        let since = results::day(total).map(|day| format!(", since {day}")).unwrap_or_default();
        cards.push(saving_card(report, &format!("Saved now{since}"), total.saved(), total.original));
        cards.push(saving_card(report, "Could still be saved", total.possible(), total.current));
        let counts =
            results::disruptions(total.cost).map(|(noun, number)| format!("<p>{}</p>", count(number as usize, noun)));
        cards.push(format!(r#"<div class="card"><h3>What it cost</h3>{}</div>"#, counts.concat()));
    } else {
        cards.push(saving_card(report, "Could be saved", total.possible(), total.current));
        cards.push(r#"<div class="card"><h3>Saved now</h3><p>Nothing yet. Every pod has what its template requests.</p></div>"#.into());
    }
    let thin = in_words(results.thin.possible()).map(|amounts| {
        format!(
            r#"<p class="warning">Of what could be saved, {amounts} rests on thin history: less than a day of usage, which may not include the peaks. No limit is lowered until there is more.</p>"#
        )
    });
    format!(
        r#"<div class="cards">{}</div><p class="caveat">{NODES_CAVEAT}</p>{}"#,
        cards.concat(),
        thin.unwrap_or_default()
    )
}

/// Its large figure is money if there are prices, and otherwise the amounts.
fn saving_card(report: &Report<'_>, title: &str, saving: ByResource<Amount>, before: ByResource<Amount>) -> String {
    let headline = report
        .results
        .prices
        .map(|prices| format!(r#"<p><span class="big">{}</span> a month</p>"#, escape(&prices.spell(saving))));
    let size = if headline.is_some() { "" } else { r#" class="big""# };
    let lines = Resource::ALL.map(|r| {
        let percent = (100.0 * share(saving[r], before[r])).round() + 0.0;
        let part =
            if before[r] > Amount::ZERO { format!(", {percent}% of {}", roughly(r, before[r])) } else { String::new() };
        format!(r#"<p>{} <b{size}>{}</b><span class="note">{part}</span></p>"#, TITLES[r], roughly(r, saving[r]))
    });
    format!(r#"<div class="card"><h3>{title}</h3>{}{}</div>"#, headline.unwrap_or_default(), lines.concat())
}

/// Each namespace, with the workloads in it that matter most.
fn results_table(report: &Report<'_>) -> String {
    let has_changes = report.results.has_changes();
    let amounts = |amounts: ByResource<Amount>| {
        let money = report.results.prices.map(|prices| format!("<b>{}</b> ", escape(&prices.spell(amounts))));
        let [cpu, memory] = Resource::ALL.map(|resource| roughly(resource, amounts[resource]));
        format!("{}<span>{cpu}</span> <span>{memory}</span>", money.unwrap_or_default())
    };
    let row = |class: &str, name: &str, savings: &Savings| {
        let (name, possible) = (escape(name), amounts(savings.possible()));
        if !has_changes {
            return format!("<tr class=\"{class}\"><th>{name}<td>{possible}\n");
        }
        let counts = results::disruptions(savings.cost).into_iter().filter(|(_, number)| *number > 0);
        let counts: Vec<_> = counts.map(|(noun, number)| count(number as usize, noun)).collect();
        let since = results::day(savings).map(|day| format!(" <span>since {day}</span>")).unwrap_or_default();
        let cost = if counts.is_empty() { String::new() } else { counts.join(", ") + &since };
        let saved = amounts(savings.saved());
        format!("<tr class=\"{class}\"><th>{name}<td>{saved}<td>{possible}<td class=\"cost\">{cost}\n")
    };
    let weight = |savings: &Savings| report.worth(savings.saved()).abs() + report.worth(savings.possible()).abs();
    let mut namespaces: Vec<_> =
        report.results.namespaces.iter().map(|(name, vpas)| (name, results::sum(vpas), vpas)).collect();
    namespaces.sort_by(|(_, one, _), (_, other, _)| weight(other).total_cmp(&weight(one)));
    let mut rows = String::new();
    for (namespace, total, vpas) in namespaces {
        let mut vpas: Vec<_> = vpas.iter().filter(|(_, own)| *own != Savings::default()).copied().collect();
        vpas.sort_by(|(_, one), (_, other)| weight(other).total_cmp(&weight(one)));
        let others = vpas.split_off(vpas.len().min(WORKLOADS_SHOWN));
        rows += &row("namespace", namespace, &total);
        for (vpa, own) in &vpas {
            let caveat = if report.snapshot.histories.is_thin(vpa) { " (thin history)" } else { "" };
            rows += &row("workload", &format!("{}{caveat}", vpa.name()), own);
        }
        if !others.is_empty() {
            rows += &row("workload", &format!("{} more", others.len()), &results::sum(&others));
        }
    }
    let titles =
        if has_changes { "<th>Saved now<th>Could still be saved<th>What it cost" } else { "<th>Could be saved" };
    let units = if report.results.prices.is_some() { "money a month, CPU and memory" } else { "CPU and memory" };
    format!(
        "<h2>By namespace and workload</h2>\n<p class=\"note\">Each figure is {units}. A negative one is an increase.</p>\n\
         <table><thead><tr><td>{titles}<tbody>\n{rows}</table>"
    )
}

fn namespaces(report: &Report<'_>) -> String {
    let figures = |sums: &Sums, r| [Some(sums.reserved[r]), sums.used[r], Some(sums.recommended[r])];
    let largest = ByResource::from_fn(|resource| {
        report.namespaces.iter().flat_map(|(_, sums)| figures(sums, resource)).flatten().max().unwrap_or_default()
    });
    let entries = report.namespaces.iter().map(|(name, sums)| {
        let columns = Resource::ALL.map(|resource| {
            let bars = ["reserved", "used", "recommended"].into_iter().zip(figures(sums, resource));
            let bars = bars.map(|(class, amount)| {
                let width = 100.0 * share(amount.unwrap_or_default(), largest[resource]);
                let figure = amount.map_or("unknown".into(), |amount| roughly(resource, amount));
                format!(r#"<span>{class}</span><i class="{class}" style="width:{width:.1}%"></i><b>{figure}</b>"#)
            });
            format!(r#"<div><h4>{}</h4><div class="bars">{}</div></div>"#, TITLES[resource], bars.collect::<String>())
        });
        let saving = ByResource::from_fn(|resource| sums.reserved[resource] - sums.recommended[resource]);
        let about = format!("{}, {}", count(sums.pods, "pod"), coverage(report, sums.covered));
        entry(name, &about, &cost(report, saving), &columns)
    });
    format!("<h2>Reserved, used and recommended</h2>\n{}", entries.collect::<String>())
}

fn ranking(report: &Report<'_>, title: &str, meaning: &str, rows: &[&Row<'_>]) -> String {
    let entries = rows.iter().map(|row| {
        let new_pod = NewPod::of(report.snapshot, row.vpa);
        let columns = Resource::ALL.map(|resource| usage(report, row, resource, new_pod.as_ref()));
        let caveat = if row.has_thin_history { ", thin history" } else { "" };
        let about = format!("{}, container {}, {}{caveat}", row.vpa.ns(), row.container, count(row.pods, "pod"));
        let saving = ByResource::from_fn(|resource| row.figures[resource].freed - row.figures[resource].added);
        entry(&Owner::from(&row.vpa.spec.target_ref).to_string(), &about, &cost(report, saving), &columns)
    });
    let note =
        if rows.is_empty() { "None." } else { &format!("{meaning} Charts show how often each level of use occurs.") };
    format!("<h2>{title}</h2>\n<p class=\"note\">{note}</p>\n{}", entries.collect::<String>())
}

/// One resource of one container: its request, its target, any rule that keeps a pod from the target, and its usage.
fn usage(report: &Report<'_>, row: &Row<'_>, resource: Resource, new_pod: Option<&NewPod<'_>>) -> String {
    let figures = &row.figures[resource];
    let readable = |amount: Option<Amount>| amount.map_or("none".into(), |amount| resource.readable(amount));
    let (request, target) = (readable(figures.request), readable(figures.target));
    let label = if figures.is_pod_minimum { "pod minimum" } else { "target" };
    let rule = new_pod.and_then(|new_pod| {
        let (note, amounts) =
            new_pod.notes(row.container, resource).next().zip(new_pod.amounts(row.container, resource))?;
        Some(format!(r#"<p class="note">A new pod would get {amounts}, because {}.</p>"#, escape(&note.rule)))
    });
    let saved = report.snapshot.histories.get(row.vpa, row.container).ok();
    let chart = saved.and_then(|saved| chart::draw(saved.history.histogram(resource), resource, figures));
    format!(
        r#"<div><h4>{}</h4><p><span class="key reserved"></span>requests <b>{request}</b> <span class="key recommended"></span>{label} <b>{target}</b></p>{}{}</div>"#,
        TITLES[resource],
        chart.unwrap_or_else(|| r#"<p class="note">No usage history yet.</p>"#.into()),
        rule.unwrap_or_default(),
    )
}

/// What a saving comes to, if there are prices.
fn cost(report: &Report<'_>, saving: ByResource<Amount>) -> String {
    match report.results.prices {
        Some(prices) if prices.monthly(saving) > 0.0 => format!("would save {} a month", prices.spell(saving)),
        Some(prices) if prices.monthly(saving) < 0.0 => {
            format!("its targets are {} a month above its requests now", &prices.spell(saving).trim_start_matches('-'))
        }
        _ => String::new(),
    }
}

/// The first three are text, and the columns are HTML.
fn entry(name: &str, about: &str, cost: &str, columns: &[String]) -> String {
    let [name, about, cost] = [name, about, cost].map(escape);
    let columns = columns.concat();
    format!(
        "<section><header><h3>{name}</h3><p class=\"note\">{about}</p><p><b>{cost}</b></p></header>{columns}</section>\n"
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}
