//! A usage histogram as inline SVG, with the request and the target marked.

use podfit_api::{Amount, Resource};
use podfit_model::Histogram;

use crate::distribution::bins;
use crate::row::Figures;
use crate::units::share;

const BINS: usize = 40;
/// The least width of a bar, in percent, so that steady usage far under its request can still be seen.
const THINNEST: f64 = 0.8;

/// `None` if there is no usage to draw. The axis is linear from zero, so that unused room is drawn to scale.
pub(super) fn draw(histogram: &Histogram, resource: Resource, figures: &Figures) -> Option<String> {
    let bins = bins(histogram, resource, BINS);
    let end = [Some(bins.last()?.to), figures.request, figures.target].into_iter().max()??;
    let x = |amount: Amount| 100.0 * share(amount, end);
    let heaviest = bins.iter().map(|bin| bin.share).fold(0.0, f64::max);
    let bars = bins.iter().filter(|bin| bin.share > 0.0).map(|bin| {
        let (left, width, height) = (x(bin.from), x(bin.to - bin.from).max(THINNEST), (90.0 * bin.share / heaviest).max(2.0));
        let (from, to, percent) = (resource.readable(bin.from), resource.readable(bin.to), bin.share * 100.0);
        format!(
            r#"<rect x="{left:.1}%" y="{:.1}%" width="{width:.1}%" height="{height:.1}%"><title>{from} to {to}: {percent:.0}%</title></rect>"#,
            100.0 - height,
        )
    });
    let marks =
        [("reserved", figures.request), ("recommended", figures.target)].into_iter().filter_map(|(class, amount)| {
            amount.map(x).map(|x| format!(r#"<line class="{class}" x1="{x:.1}%" x2="{x:.1}%" y2="100%"/>"#))
        });
    Some(format!(
        r#"<svg role="img" aria-label="Distribution of {resource} usage">{}</svg><p class="axis note"><span>0</span><span>{}</span></p>"#,
        bars.chain(marks).collect::<String>(),
        resource.readable(end),
    ))
}
