//! A usage history from a CSV file, as an export or a spreadsheet leaves it.
//!
//! Columns may come in any order among others, under a title, with commas, semicolons or tabs between them. With
//! semicolons or tabs a decimal comma is read too. Whatever could be misread is refused, with its line.

use std::io::Read;

use anyhow::{Context, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;
use podfit_api::ByResource;
use podfit_model::{MAX_AMOUNT, UnixTime};

use super::Point;

const COLUMNS: [&str; 3] = ["t_seconds", "cpu_cores", "memory_bytes"];
/// Over ten years of one row a minute.
const MAX_BYTES: u64 = 256 << 20;
/// How far down the header may be.
const MAX_TITLE_LINES: usize = 20;
/// The year 5000. Milliseconds since 1970 are beyond it.
const MAX_TIME: f64 = 1e11;

/// Reads a plain or gzipped file.
pub fn read(source: impl Read) -> anyhow::Result<Vec<Point>> {
    let mut bytes = bounded(source)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        bytes = bounded(MultiGzDecoder::new(&bytes[..])).context("cannot unzip it")?;
    }
    ensure!(!bytes.iter().take(1000).any(|byte| *byte == 0), "it is not UTF-8 text; save it as \"CSV UTF-8\"");
    // The reader counts only `\n` as a line, and counts the one in `\r\n` late.
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    for delimiter in *b",;\t" {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = reader.from_reader(text.as_bytes()).into_records().flatten();
        if let Some(layout) = rows.by_ref().take(MAX_TITLE_LINES).find_map(|row| Layout::of(&row, delimiter)) {
            return layout.points(rows, &text);
        }
    }
    bail!("it has no header with the columns {}", COLUMNS.join(", "))
}

fn bounded(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over {} MiB; use a shorter or coarser history", MAX_BYTES >> 20);
    Ok(bytes)
}

/// What the header says about the rows under it.
struct Layout {
    /// Where each of [`COLUMNS`] is.
    places: [usize; 3],
    width: usize,
    decimal_comma: bool,
}

impl Layout {
    fn of(header: &csv::StringRecord, delimiter: u8) -> Option<Self> {
        let names =
            || header.iter().map(|name| name.trim_matches(['"', '\u{feff}']).to_lowercase().replace([' ', '-'], "_"));
        let [time, cpu, memory] = COLUMNS.map(|wanted| names().position(|name| name == wanted));
        Some(Self { places: [time?, cpu?, memory?], width: header.len(), decimal_comma: delimiter != b',' })
    }

    fn points(&self, rows: impl Iterator<Item = csv::StringRecord>, text: &str) -> anyhow::Result<Vec<Point>> {
        let mut points: Vec<Point> = Vec::new();
        for row in rows.filter(|row| row.iter().any(|cell| !cell.is_empty())) {
            let point = self.point(&row).and_then(|point| match points.last() {
                Some(last) if point.at <= last.at => {
                    bail!(
                        "t_seconds is {}, which is not after {}; sort by time, with one row for each second",
                        point.at,
                        last.at
                    )
                }
                _ => Ok(point),
            });
            points.push(point.with_context(|| format!("line {}", line_of(&row, text)))?);
        }
        ensure!(!points.is_empty(), "it has no rows under the header");
        Ok(points)
    }

    fn point(&self, row: &csv::StringRecord) -> anyhow::Result<Point> {
        ensure!(
            row.iter().skip(self.width).all(str::is_empty),
            "it has more cells than the header; write numbers with a decimal point and no thousands separator"
        );
        let number = |column: usize, most: f64| {
            let (name, cell) = (COLUMNS[column], row.get(self.places[column]).unwrap_or_default());
            ensure!(!cell.is_empty(), "{name} is empty; fill it in or delete the row");
            let shown: String = cell.chars().take(40).collect();
            // Seconds and bytes have no thousandths, so `1.200` there may well be twelve hundred.
            let grouped = self.decimal_comma && name != "cpu_cores" && is_one_group(cell);
            let number = if self.decimal_comma { cell.replace(',', ".").parse::<f64>() } else { cell.parse() };
            let number = number.ok().filter(|number| number.is_finite() && !grouped);
            let number = number.ok_or_else(|| {
                anyhow!("{name} is {shown:?}; write a plain number, with no unit or thousands separator")
            })?;
            ensure!((0.0..=most).contains(&number), "{name} is {shown}, which is not from 0 to {most}; check its unit");
            Ok(number)
        };
        Ok(Point {
            at: number(0, MAX_TIME)? as UnixTime,
            usage: ByResource { cpu: number(1, 1e6)? * 1000.0, memory: number(2, MAX_AMOUNT as f64)? },
        })
    }
}

/// Whether a cell looks like `1,200` or `524.288`.
fn is_one_group(cell: &str) -> bool {
    cell.split_once(['.', ',']).is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len())
            && head != "0"
            && tail.len() == 3
            && tail.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// A row's position is where the one before it ended, so blank lines between them are still to be counted.
fn line_of(row: &csv::StringRecord, text: &str) -> u64 {
    row.position().map_or(0, |position| {
        let rest = text.as_bytes().get(position.byte() as usize..).unwrap_or_default();
        position.line() + rest.iter().take_while(|byte| **byte == b'\n').count() as u64
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const CLEAN: &str = "t_seconds,cpu_cores,memory_bytes\n0,0.5,1073741824\n300,1.25,2000000000\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        zipped.write_all(CLEAN.as_bytes()).unwrap();
        let expected = read(CLEAN.as_bytes()).unwrap();
        assert_eq!(expected[1], Point { at: 300, usage: ByResource { cpu: 1250.0, memory: 2e9 } });
        for saved in [
            zipped.finish().unwrap(),
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
            CLEAN.replace('\n', "\r").into(),
            CLEAN.replace(',', ";").replace('.', ",").into(),
            CLEAN.replace(',', "\t").into(),
            format!("Usage of web,,\n\n{CLEAN},,\n\n").into(),
            "pod,Memory Bytes,\"t_seconds\", CPU_cores\nweb,\"1073741824\",0, 0.5\nweb,2E+09,300.0,1.25".into(),
        ] {
            assert_eq!(read(&saved[..]).unwrap(), expected, "{}", String::from_utf8_lossy(&saved));
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line_and_cause() {
        for (row, cause) in [
            ("600,500m,1", "line 5: cpu_cores is \"500m\""),
            ("600,0,5,1024", "line 5: it has more cells"),
            ("600,1,\"1,073,741,824\"", "no unit or thousands separator"),
            ("600,NaN,1", "plain number"),
            ("600,,1", "cpu_cores is empty"),
            ("600,-1,1", "not from 0"),
            ("1767619020000,1,1", "check its unit"),
            ("300,1,1", "not after 300"),
        ] {
            let error =
                format!("{:#}", read(format!("{CLEAN}\n{row}\n").replace('\n', "\r\n").as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        assert!(read(format!("{CLEAN}600,1,524.288").replace(',', ";").as_bytes()).is_err());
        assert!(read(&b"\xff\xfet\0_\0"[..]).unwrap_err().to_string().contains("CSV UTF-8"));
        assert!(read(&b"time,cpu\n1,2\n"[..]).unwrap_err().to_string().contains("no header"));
    }
}
