//! Usage against each model's request, as SVG: a row for each series, with CPU on the left and memory on the right.

use std::fmt::{self, Write};

use podfit_api::{ByResource, Resource};
use podfit_model::DAY;

use super::Run;

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 180.0;
/// Around each panel, for its title and axes.
const MARGIN: f64 = 50.0;
const LEGEND: f64 = 30.0;
/// For usage, and then for each model. They can be told apart with any kind of colour blindness.
const COLOURS: [&str; 3] = ["#aaaaaa", "#0072b2", "#d55e00"];
/// Each unit's name, and its size in millicores or bytes.
const UNITS: ByResource<(&str, f64)> = ByResource { cpu: ("cores", 1000.0), memory: ("GiB", (1u64 << 30) as f64) };

/// The whole picture. `models` names the entries of each run's requests.
pub fn draw(runs: &[Run], models: &[&str]) -> Result<String, fmt::Error> {
    let (cell_width, cell_height) = (WIDTH + 2.0 * MARGIN, HEIGHT + 2.0 * MARGIN);
    let (width, height) = (2.0 * cell_width, LEGEND + runs.len() as f64 * cell_height);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    for (index, (name, colour)) in ["usage"].iter().chain(models).zip(COLOURS).enumerate() {
        writeln!(
            svg,
            r#"<text x="{}" y="{LEGEND}" fill="{colour}" font-weight="bold">— {name}</text>"#,
            MARGIN + 110.0 * index as f64
        )?;
    }
    for (row, run) in runs.iter().enumerate() {
        for (column, resource) in Resource::ALL.into_iter().enumerate() {
            let (x, y) = (MARGIN + column as f64 * cell_width, LEGEND + MARGIN + row as f64 * cell_height);
            writeln!(svg, r#"<g transform="translate({x},{y})">"#)?;
            panel(&mut svg, run, resource)?;
            writeln!(svg, "</g>")?;
        }
    }
    writeln!(svg, "</svg>").map(|()| svg)
}

fn panel(svg: &mut String, run: &Run, resource: Resource) -> fmt::Result {
    let (points, (unit, size)) = (&run.series.points, UNITS[resource]);
    let usage: Vec<_> = points.iter().map(|point| point.usage[resource] / size).collect();
    let requests =
        run.requests.iter().map(|requests| requests.iter().map(|request| request[resource] as f64 / size).collect());
    let lines: Vec<Vec<f64>> = [usage].into_iter().chain(requests).collect();
    let days: Vec<_> = points.iter().map(|point| (point.at - points[0].at) as f64 / DAY as f64).collect();
    let (length, top) = (highest(&days), highest(&lines.concat()));

    writeln!(svg, r#"<text y="-10">{}: {resource}, {unit}</text>"#, escape(&run.series.name))?;
    for (value, label) in ticks(top) {
        let y = HEIGHT * (1.0 - value / top);
        writeln!(
            svg,
            r##"<path d="M0 {y:.1}h{WIDTH}" stroke="#eeeeee"/><text x="-6" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"##
        )?;
    }
    for (value, label) in ticks(length) {
        writeln!(
            svg,
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}d</text>"#,
            WIDTH * value / length,
            HEIGHT + 18.0
        )?;
    }
    for (values, colour) in lines.iter().zip(COLOURS) {
        // Each column of pixels is drawn from its lowest value to its highest, so no peak is lost and the file stays small.
        let pixels: Vec<_> =
            days.iter().zip(values).map(|(day, value)| ((WIDTH * day / length) as u32, *value)).collect();
        write!(svg, r#"<polyline fill="none" stroke="{colour}" points=""#)?;
        for column in pixels.chunk_by(|a, b| a.0 == b.0) {
            let values = column.iter().map(|(_, value)| *value);
            let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
            let mut path = vec![column[0].1, low, high, column[column.len() - 1].1];
            path.dedup();
            path.into_iter()
                .try_for_each(|value| write!(svg, "{},{:.1} ", column[0].0, HEIGHT * (1.0 - value / top)))?;
        }
        writeln!(svg, r#""/>"#)?;
    }
    Ok(())
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(1e-3, f64::max)
}

/// Up to six round values from 0 to `top`, with their labels.
fn ticks(top: f64) -> impl Iterator<Item = (f64, String)> {
    let magnitude = 10f64.powf((top / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * magnitude * 5.0 >= top).unwrap_or(10.0) * magnitude;
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    (0..=(top / step) as u32)
        .map(move |index| f64::from(index) * step)
        .map(move |value| (value, format!("{value:.decimals$}")))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace(char::is_control, " ")
}
