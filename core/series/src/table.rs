//! A CSV file, as an export or a spreadsheet leaves it.
//!
//! Columns may come in any order among others, under a title, with commas, semicolons or tabs between them. With
//! semicolons or tabs a decimal comma is read too.

mod header;
mod rows;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::column::Column;
use crate::samples::{self, MAX_SAMPLES, Sample};
use crate::text::{Text, quote};
use crate::time::{Calendar, Course, Stamp, TimeOptions};
use crate::unit::Scale;
use header::{Header, Shape};
use rows::{Row, Rows};

const MAX_SERIES: usize = 10_000;
/// What exports write where a series has no value.
const GAPS: [&str; 7] = ["", "null", "undefined", "nan", "n/a", "no data", "-"];

/// The samples of each of `columns`.
pub fn read(text: Text, columns: &[Column], options: &TimeOptions) -> Result<Vec<Vec<Sample>>> {
    let header = Header::find(&text, columns, options)?;
    let mut rows = Rows::new(text.into_reader(), header.delimiter);
    let mut table = Table::default();
    while let Some(row) = rows.next()? {
        if row.line > header.line && !row.is_blank() {
            table.add(&row, &header).with_context(|| format!("line {}", row.line))?;
        }
    }
    ensure!(!table.rows.is_empty(), "it has no rows under the header");

    let times = table.times(&header, options)?;
    let names = match header.shape {
        Shape::Wide(_) => header.names(),
        Shape::Long { .. } => table.series_names(),
    };
    let find = |(index, column): (usize, &Column)| {
        let chosen = match &header.shape {
            Shape::Wide(chosen) => chosen[index].clone(),
            Shape::Long { .. } => column.locate(&names, columns.len() == 1)?,
        };
        table.samples(column, &names, &chosen, &times, &header)
    };
    columns.iter().enumerate().map(find).collect()
}

/// The cells that may be needed. They are kept as text, because only the whole file tells which series are wanted and
/// how its dates are written.
#[derive(Default)]
struct Table {
    rows: Vec<RowStart>,
    cells: Vec<Cell>,
    /// The text of all cells, one after the other.
    text: String,
    /// In a long table, the number of each series.
    series: HashMap<String, u32>,
}

struct RowStart {
    stamp: Stamp,
    line: u32,
    /// In a long table, the series that the row belongs to.
    series: u32,
}

struct Cell {
    row: u32,
    /// Its column in a wide table, or its series in a long one.
    source: u32,
    /// Where its text ends. It starts where that of the cell before it ends.
    end: u32,
}

impl Table {
    fn add(&mut self, row: &Row, header: &Header) -> Result<()> {
        ensure!(
            row.cells().skip(header.width()).all(|cell| cell.is_empty()),
            "it has more cells than the header; write numbers with a decimal point and no thousands separator"
        );
        let (name, time) = (header.name(header.time), row.cell(header.time).unwrap_or_default());
        ensure!(!time.is_empty(), "{name} is empty; fill it in or delete the row");
        let stamp = Stamp::parse(&time, header.has_decimal_comma()).with_context(|| {
            format!("{name} is {}; write seconds, or a date and time like 2026-01-05 13:17:00", quote(&time))
        })?;
        let series = match &header.shape {
            Shape::Wide(chosen) => {
                for position in chosen.iter().flatten() {
                    self.add_cell(row, *position, *position as u32, header)?;
                }
                0
            }
            Shape::Long { series, value } => {
                let next = self.series.len() as u32;
                let series = *self.series.entry(row.cell(*series).unwrap_or_default().into_owned()).or_insert(next);
                ensure!(self.series.len() <= MAX_SERIES, "the file has over {MAX_SERIES} series");
                self.add_cell(row, *value, series, header)?;
                series
            }
        };
        self.rows.push(RowStart { stamp, line: row.line, series });
        Ok(())
    }

    fn add_cell(&mut self, row: &Row, position: usize, source: u32, header: &Header) -> Result<()> {
        let name = header.name(position);
        let text = row.cell(position).with_context(|| format!("{name} is missing; the row has too few cells"))?;
        if header.may_have_gaps && GAPS.iter().any(|gap| text.eq_ignore_ascii_case(gap)) {
            return Ok(());
        }
        ensure!(!text.is_empty(), "{name} is empty; fill it in or delete the row");
        ensure!(text.len() <= 64, "{name} is {}; write a plain number", quote(&text));
        ensure!(self.cells.len() < 2 * MAX_SAMPLES, "the file has too many values; use a shorter or coarser history");
        self.text.push_str(&text);
        self.cells.push(Cell { row: self.rows.len() as u32, source, end: self.text.len() as u32 });
        Ok(())
    }

    fn series_names(&self) -> Vec<&str> {
        let mut names = vec![""; self.series.len()];
        for (name, number) in &self.series {
            names[*number as usize] = name;
        }
        names
    }

    /// The time of each row.
    fn times(&self, header: &Header, options: &TimeOptions) -> Result<Vec<i64>> {
        let calendar = Calendar::new(header.name(header.time), self.rows.iter().map(|row| row.stamp), options)?;
        let mut courses = vec![Course::Empty; self.series.len().max(1)];
        let time = |row: &RowStart| {
            calendar.next(row.stamp, &mut courses[row.series as usize]).with_context(|| format!("line {}", row.line))
        };
        self.rows.iter().map(time).collect()
    }

    /// The samples of `column`, from the sources that are `chosen` among `names`.
    fn samples(
        &self,
        column: &Column,
        names: &[&str],
        chosen: &[usize],
        times: &[i64],
        header: &Header,
    ) -> Result<Vec<Sample>> {
        let mut scales: Vec<Option<Scale>> = names.iter().map(|_| None).collect();
        for source in chosen {
            scales[*source] = Some(Scale::new(names[*source], column.unit)?);
        }
        let mut samples = Vec::new();
        let mut start = 0;
        for cell in &self.cells {
            let (row, text) = (cell.row as usize, &self.text[start..cell.end as usize]);
            start = cell.end as usize;
            if let Some(scale) = &mut scales[cell.source as usize] {
                let value = scale.parse(text, header.has_decimal_comma());
                samples.push((times[row], value.with_context(|| format!("line {}", self.rows[row].line))?));
            }
        }
        scales.iter().flatten().try_for_each(Scale::finish)?;
        samples::highest(samples, column)
    }
}
