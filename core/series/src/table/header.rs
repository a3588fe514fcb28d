//! Finds the header of a CSV text, and what it says about the rows under it.

use std::io::Read;

use anyhow::{Result, anyhow, bail};

use super::rows::{Row, Rows};
use crate::column::{Column, find_chosen, list, positions};
use crate::text::{Text, words};
use crate::time::TimeOptions;

/// How far down the header may be.
const MAX_TITLE_ROWS: usize = 20;
const MAX_COLUMNS: usize = 10_000;
/// The time column of podfit's own files.
const OWN_TIME: [&str; 2] = ["t", "seconds"];

pub struct Header {
    pub delimiter: u8,
    pub line: u32,
    names: Vec<String>,
    /// The position of the time column.
    pub time: usize,
    pub shape: Shape,
    /// An export leaves a cell empty where a series has no value. In podfit's own layout that is a mistake.
    pub may_have_gaps: bool,
}

pub enum Shape {
    /// Each series has a column. These are the positions for each wanted figure.
    Wide(Vec<Vec<usize>>),
    /// Each row has one value and the name of its series, as in `Time,Metric,Value`.
    Long { series: usize, value: usize },
}

impl Header {
    /// The first row that names a time column and all of `columns`.
    pub fn find(text: &Text, columns: &[Column], options: &TimeOptions) -> Result<Self> {
        // A title may have the word "date" in it too. So the widest row that failed is taken for the real header.
        let mut widest_failure = (1, None);
        for delimiter in *b",;\t" {
            let mut rows = Rows::new(text.head.as_slice().chain(&b"\n"[..]), delimiter);
            for _ in 0..MAX_TITLE_ROWS {
                let Ok(Some(row)) = rows.next() else { break };
                let width = row.cells().filter(|cell| !cell.is_empty()).count();
                match Self::of(&row, delimiter, columns, options) {
                    Ok(Some(header)) => return Ok(header),
                    Err(cause) if width > widest_failure.0 => widest_failure = (width, Some(cause)),
                    _ => {}
                }
            }
        }
        if text.is_long() && !text.head.contains(&b'\n') {
            bail!("its first line is over {} KiB long, so it is no table", text.head.len() >> 10);
        }
        Err(widest_failure.1.unwrap_or_else(|| {
            let names: Vec<_> = columns.iter().map(|column| column.name).collect();
            anyhow!(
                "it has no header with the columns t_seconds, {}; for another time column, give --time-column",
                names.join(", ")
            )
        }))
    }

    /// `None` if the row names no time column.
    fn of(row: &Row, delimiter: u8, columns: &[Column], options: &TimeOptions) -> Result<Option<Self>> {
        let owned: Vec<String> = row.cells().take(MAX_COLUMNS).map(String::from).collect();
        let mut names: Vec<&str> = owned.iter().map(String::as_str).collect();
        let own_time = positions(&names, |name| words(name) == OWN_TIME);
        let times = match &options.column {
            Some(chosen) => find_chosen(chosen, &names),
            None if own_time.is_empty() => positions(&names, is_time),
            None => own_time[..1].to_vec(),
        };
        let time = match times[..] {
            [] => return Ok(None),
            [time] => time,
            _ => bail!(
                "the time could be any of {}; name one with --time-column",
                list(times.iter().map(|at| names[*at]))
            ),
        };
        // The time column is no candidate for a figure.
        names[time] = "";
        let named = |choices: &[&str]| names.iter().position(|name| choices.contains(&name.to_lowercase().as_str()));
        let shape = match (named(&["metric", "series"]), named(&["value"])) {
            (Some(series), Some(value)) if own_time.is_empty() => Shape::Long { series, value },
            _ => Shape::Wide(
                columns.iter().map(|column| column.locate(&names, columns.len() == 1)).collect::<Result<_>>()?,
            ),
        };
        if let Shape::Wide(chosen) = &shape
            && let [first, second] = &chosen[..]
            && let Some(shared) = first.iter().find(|position| second.contains(position))
        {
            bail!("{} and {} both match {}", columns[0].flag, columns[1].flag, list([names[*shared]].into_iter()));
        }
        let may_have_gaps = !own_time.contains(&time);
        Ok(Some(Self { delimiter, line: row.line, names: owned, time, shape, may_have_gaps }))
    }

    pub fn name(&self, position: usize) -> &str {
        &self.names[position]
    }

    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    pub fn has_decimal_comma(&self) -> bool {
        self.delimiter != b','
    }
}

/// Whether a name is `Time`, `timestamp`, `Date (UTC)`, `time_ms` or the like. `cpu_time` is not.
fn is_time(name: &str) -> bool {
    const NOUNS: [&str; 6] = ["time", "timestamp", "date", "datetime", "ts", "epoch"];
    const OTHERS: [&str; 8] = ["stamp", "utc", "unix", "s", "seconds", "ms", "millis", "milliseconds"];
    let words = words(name);
    let is_noun = |word: &String| NOUNS.contains(&word.as_str());
    words.iter().any(is_noun) && words.iter().all(|word| is_noun(word) || OTHERS.contains(&word.as_str()))
}
