//! Lines over time, as SVG: a grid of panels under one legend.

use std::fmt::{self, Write};
use std::path::Path;

use anyhow::Context;
use podfit_model::{DAY, UnixTime};

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 180.0;
/// Around each panel, for its title and axes.
const MARGIN: f64 = 50.0;
const LEGEND: f64 = 30.0;
/// They can be told apart with any kind of colour blindness.
const COLOURS: [&str; 4] = ["#aaaaaa", "#0072b2", "#d55e00", "#009e73"];

pub struct Panel {
    pub title: String,
    /// At least one, in order.
    pub times: Vec<UnixTime>,
    /// Each has a value for each time.
    pub lines: Vec<Vec<f64>>,
}

/// `names` are those of each panel's lines.
pub fn save<const COLUMNS: usize>(path: &Path, rows: &[[Panel; COLUMNS]], names: &[&str]) -> anyhow::Result<()> {
    std::fs::write(path, draw(rows, names)?).with_context(|| format!("cannot write {}", path.display()))
}

fn draw<const COLUMNS: usize>(rows: &[[Panel; COLUMNS]], names: &[&str]) -> Result<String, fmt::Error> {
    let (cell_width, cell_height) = (WIDTH + 2.0 * MARGIN, HEIGHT + 2.0 * MARGIN);
    let (width, height) = (COLUMNS as f64 * cell_width, LEGEND + rows.len() as f64 * cell_height);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    for (index, (name, colour)) in names.iter().zip(COLOURS).enumerate() {
        writeln!(
            svg,
            r#"<text x="{}" y="{LEGEND}" fill="{colour}" font-weight="bold">— {name}</text>"#,
            MARGIN + 110.0 * index as f64
        )?;
    }
    for (row, panels) in rows.iter().enumerate() {
        for (column, panel) in panels.iter().enumerate() {
            let (x, y) = (MARGIN + column as f64 * cell_width, LEGEND + MARGIN + row as f64 * cell_height);
            writeln!(svg, r#"<g transform="translate({x},{y})">"#)?;
            draw_panel(&mut svg, panel)?;
            writeln!(svg, "</g>")?;
        }
    }
    writeln!(svg, "</svg>").map(|()| svg)
}

fn draw_panel(svg: &mut String, Panel { title, times, lines }: &Panel) -> fmt::Result {
    let days: Vec<_> = times.iter().map(|at| (at - times[0]) as f64 / DAY as f64).collect();
    let (length, top) = (highest(&days), highest(&lines.concat()));

    writeln!(svg, r#"<text y="-10">{}</text>"#, escape(title))?;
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
