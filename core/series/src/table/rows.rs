//! The rows of a CSV text, within limits on each row and on all of them.

use std::borrow::Cow;
use std::io::{self, Read, Take};

use anyhow::{Result, ensure};

use crate::samples::MAX_SAMPLES;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ROW_BYTES: u64 = 256 << 10;

pub struct Rows<R> {
    reader: csv::Reader<Take<Source<R>>>,
    record: csv::ByteRecord,
}

pub struct Row<'a> {
    record: &'a csv::ByteRecord,
    /// The line on which it ends, from 1.
    pub line: u32,
}

impl<R: Read> Rows<R> {
    /// `text` must end with a line end.
    pub fn new(text: R, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        Self { reader: builder.from_reader(Source { text, has_ended: false }.take(0)), record: csv::ByteRecord::new() }
    }

    pub fn next(&mut self) -> Result<Option<Row<'_>>> {
        let start = self.reader.position().clone();
        ensure!(
            start.byte() <= MAX_BYTES && start.record() <= MAX_SAMPLES as u64,
            "it is over {} MiB or {MAX_SAMPLES} rows; use a shorter or coarser history",
            MAX_BYTES >> 20
        );
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        let has_row = self.reader.read_byte_record(&mut self.record)?;
        let line = start.line();
        ensure!(
            self.reader.get_ref().limit() > 0,
            "line {line} is over {} KiB long, or has a quote that is not closed",
            MAX_ROW_BYTES >> 10
        );
        // The text ends with a line end, so only a quote that is not closed makes a row reach past it.
        let has_ended = self.reader.get_ref().get_ref().has_ended;
        ensure!(!(has_row && has_ended), "line {line} has a quote that is not closed");
        let line = self.reader.position().line().saturating_sub(1) as u32;
        Ok(has_row.then_some(Row { record: &self.record, line }))
    }
}

struct Source<R> {
    text: R,
    has_ended: bool,
}

impl<R: Read> Read for Source<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        self.has_ended = length == 0;
        Ok(length)
    }
}

impl Row<'_> {
    pub fn cell(&self, position: usize) -> Option<Cow<'_, str>> {
        self.record.get(position).map(clean)
    }

    pub fn cells(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.record.iter().map(clean)
    }

    pub fn is_blank(&self) -> bool {
        self.record.as_slice().trim_ascii().is_empty()
    }
}

/// A cell without the spaces around it. A space before a quote keeps the CSV reader from removing the quotes.
fn clean(cell: &[u8]) -> Cow<'_, str> {
    fn trim(text: &str) -> &str {
        let text = text.trim();
        text.strip_prefix('"').and_then(|inside| inside.strip_suffix('"')).unwrap_or(text)
    }
    match String::from_utf8_lossy(cell) {
        Cow::Borrowed(text) => trim(text).into(),
        Cow::Owned(text) => trim(&text).to_owned().into(),
    }
}
