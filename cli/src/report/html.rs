//! The report as one page, with no script and nothing to fetch. Every name passes through [`escape`].

use podfit_api::slim::Owner;
use podfit_api::{Amount, ByResource, Resource};

use super::{Report, Tally, chart, share};
use crate::page::count;
use crate::row::{Row, roughly};

const TITLES: ByResource<&str> = ByResource { cpu: "CPU", memory: "Memory" };

pub(super) fn page(report: &Report<'_>) -> String {
    let Tally { pods, covered, .. } = report.total;
    let (scope, time) = (escape(&report.scope), report.now.strftime("%F %H:%M UTC"));
    let body = if pods == 0 {
        "<p>There are no pods to report on.</p>".into()
    } else {
        [
            summary(report),
            namespaces(report),
            ranking(report, "Most wasteful", "These would free the most.", &report.wasteful),
            ranking(report, "Most starved", "These request the smallest share of what they need.", &report.starved),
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
<h1>Reserved, used and recommended</h1>
<p class="note">{pods} {scope}, {covered} with a VPA. {time}.</p>
{body}
<p class="note">Reserved is what containers request. Used is one reading, taken for this report. Recommended is each VPA's
target, which allows for peaks; a container without one counts as it is. A month is 730 hours. Freed requests save money
only once nodes are removed.</p>
</main>
</html>
"#,
        style = include_str!("style.css"),
        pods = count(pods, "pod"),
    )
}

fn summary(report: &Report<'_>) -> String {
    let Tally { reserved, recommended, .. } = report.total;
    let card = |title: &str, from: String, to: String, change: f64| {
        let change =
            if change.is_finite() { format!("{:+.0}%", (change * 100.0).round() + 0.0) } else { String::new() };
        format!(
            r#"<div class="card"><h3>{title}</h3><p class="big">{change}</p><p>{from} reserved, {to} recommended</p></div>"#
        )
    };
    let mut cards = Vec::from(Resource::ALL.map(|r| {
        let change = recommended[r].milli() as f64 / reserved[r].milli() as f64 - 1.0;
        card(TITLES[r], roughly(r, reserved[r]), roughly(r, recommended[r]), change)
    }));
    cards.extend(report.prices.iter().map(|prices| {
        let change = prices.monthly(recommended) / prices.monthly(reserved) - 1.0;
        card("Cost a month", escape(&prices.spell(reserved)), escape(&prices.spell(recommended)), change)
    }));
    format!(r#"<div class="cards">{}</div>"#, cards.concat())
}

fn namespaces(report: &Report<'_>) -> String {
    let figures = |tally: &Tally, r| [Some(tally.reserved[r]), tally.used[r], Some(tally.recommended[r])];
    let largest = ByResource::from_fn(|resource| {
        report.namespaces.iter().flat_map(|(_, tally)| figures(tally, resource)).flatten().max().unwrap_or_default()
    });
    let entries = report.namespaces.iter().map(|(name, tally)| {
        let columns = Resource::ALL.map(|resource| {
            let bars = ["reserved", "used", "recommended"].into_iter().zip(figures(tally, resource));
            let bars = bars.map(|(class, amount)| {
                let width = 100.0 * share(amount.unwrap_or_default(), largest[resource]);
                let figure = amount.map_or("unknown".into(), |amount| roughly(resource, amount));
                format!(r#"<span>{class}</span><i class="{class}" style="width:{width:.1}%"></i><b>{figure}</b>"#)
            });
            format!(r#"<div><h4>{}</h4><div class="bars">{}</div></div>"#, TITLES[resource], bars.collect::<String>())
        });
        let saving = ByResource::from_fn(|resource| tally.reserved[resource] - tally.recommended[resource]);
        let about = format!("{}, {} with a VPA", count(tally.pods, "pod"), tally.covered);
        entry(name, &about, &cost(report, saving), &columns)
    });
    format!("<h2>By namespace</h2>\n{}", entries.collect::<String>())
}

fn ranking(report: &Report<'_>, title: &str, meaning: &str, rows: &[&Row<'_>]) -> String {
    let entries = rows.iter().map(|row| {
        let saved = report.checkpoints.history(row.vpa, row.container).ok();
        let columns = Resource::ALL.map(|resource| {
            let figures = &row.figures[resource];
            let readable = |amount: Option<Amount>| amount.map_or("none".into(), |amount| resource.readable(amount));
            let (request, target) = (readable(figures.request), readable(figures.target));
            let chart = saved.as_ref().and_then(|saved| chart::draw(saved.history.histogram(resource), resource, figures));
            let chart = chart.unwrap_or_else(|| r#"<p class="note">No usage history yet.</p>"#.into());
            format!(
                r#"<div><h4>{}</h4><p><span class="key reserved"></span>requests <b>{request}</b> <span class="key recommended"></span>target <b>{target}</b></p>{chart}</div>"#,
                TITLES[resource],
            )
        });
        let about = format!("{}, container {}, {}", row.vpa.ns(), row.container, count(row.pods, "pod"));
        let saving = ByResource::from_fn(|resource| row.figures[resource].freed - row.figures[resource].added);
        entry(&Owner::from(&row.vpa.spec.target_ref).to_string(), &about, &cost(report, saving), &columns)
    });
    let note =
        if rows.is_empty() { "None." } else { &format!("{meaning} Charts show how often each level of use occurs.") };
    format!("<h2>{title}</h2>\n<p class=\"note\">{note}</p>\n{}", entries.collect::<String>())
}

/// What a saving comes to, if there are prices.
fn cost(report: &Report<'_>, saving: ByResource<Amount>) -> String {
    match &report.prices {
        Some(prices) if prices.monthly(saving) > 0.0 => format!("would save {} a month", prices.spell(saving)),
        Some(prices) if prices.monthly(saving) < 0.0 => {
            format!("would cost {} a month more", &prices.spell(saving).trim_start_matches('-'))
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
