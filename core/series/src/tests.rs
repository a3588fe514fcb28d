use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::tz::TimeZone;

use crate::{Column, DateOrder, Sample, TimeOptions, Unit, pair};

const CPU: Column = Column { name: "cpu_cores", unit: Unit::Cores, flag: "--cpu-column", chosen: None };
const MEMORY: Column = Column { name: "memory_bytes", unit: Unit::Bytes, flag: "--memory-column", chosen: None };
const VALUE: Column = Column { name: "value", unit: Unit::Count, flag: "--value-column", chosen: None };
const CLEAN: &str = "t_seconds,cpu_cores,memory_bytes\n0,0.5,1073741824\n300,1.25,2000000000\n";
/// 2026-01-05 13:17:00 UTC.
const START: i64 = 1_767_619_020;
const REPLY: &str = r#"{"status": "success", "data": {"resultType": "matrix", "result": [
    {"metric": {"pod": "web-a"}, "values": [[1767619020, "0.5"], [1767619320.5, "NaN"], [1767619620, "1"]]},
    {"metric": {"pod": "web-b"}, "values": [[1767619620, "2"]]}
]}}"#;

fn read<const N: usize>(file: impl AsRef<[u8]>, columns: [Column; N]) -> Result<[Vec<Sample>; N], String> {
    crate::read(file.as_ref(), &columns, &TimeOptions::default()).map_err(|error| format!("{error:#}"))
}

fn times(cells: &[&str], options: &TimeOptions) -> Result<Vec<i64>, String> {
    let file: String = cells.iter().map(|cell| format!("\"{cell}\",1\n")).collect();
    let found = crate::read(format!("Time,value\n{file}").as_bytes(), &[VALUE], options);
    found.map(|[samples]| samples.iter().map(|sample| sample.0).collect()).map_err(|error| format!("{error:#}"))
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(bytes).unwrap();
    zipped.finish().unwrap()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = [vec![(0, 0.5), (300, 1.25)], vec![(0, 1_073_741_824.0), (300, 2e9)]];
    for saved in [
        CLEAN.into(),
        gzip(CLEAN.as_bytes()),
        utf16(&CLEAN.replace(',', "\t").replace('\n', "\r\n")),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace(',', ";").replace('.', ",").into(),
        CLEAN.replace(',', "\t").into(),
        format!("Usage of web,,\nDate,5 January\n\n{CLEAN},,\n\n").into(),
        "pod,Memory Bytes,\"t_seconds\", CPU_cores\nweb,\"1073741824\",0, 0.5\nweb,2E+09,300.0,1.25".into(),
        "t_seconds,cpu_cores,memory_bytes\n300,1250m,2G\n0,500m,1Gi\n".into(),
        "time (ms),CPU limit,CPU (millicores),Memory (MiB)\n0,4,500,1024\n300000,4,1250,2 GB\n".into(),
    ] {
        assert_eq!(read(&saved, [CPU, MEMORY]), Ok(expected.clone()), "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn grafanas_exports_are_read() {
    let formatted = "\"Time\",\"CPU usage\",\"Memory usage\"\r\n2026-01-05 13:17:00,0.500,512 MiB\r\n\
                     2026-01-05 13:22:00,,undefined\r\n2026-01-05 13:27:00,1.25,1.50 GiB";
    let expected =
        [vec![(START, 0.5), (START + 600, 1.25)], vec![(START, 536_870_912.0), (START + 600, 1_610_612_736.0)]];
    for export in [
        format!("\u{feff}{formatted}").into(),
        format!("\u{feff}sep=,\r\n{formatted}").into(),
        utf16(&formatted.replace(',', "\t")),
        "\"Time\",\"cpu\",\"memory\"\n1767619020000,0.5,536870912\n1767619620000,1.25,1610612736\n".into(),
        "Time,Metric,Value\n1767619620000,cpu,1.25\n1767619620000,memory,1.5 GiB\n\
         1767619020000,cpu,0.5\n1767619020000,memory,512 MiB\n"
            .into(),
        "Series;Time;Value\ncpu;2026-01-05T14:17:00+01:00;0.5\ncpu;2026-01-05T14:27:00+01:00;1.25\n\
         memory;2026-01-05T14:17:00+01:00;536870912\nmemory;2026-01-05T14:22:00+01:00;null\n\
         memory;2026-01-05T14:27:00+01:00;1610612736\n"
            .into(),
    ] {
        assert_eq!(read(&export, [CPU, MEMORY]), Ok(expected.clone()), "{}", String::from_utf8_lossy(&export));
    }
    assert_eq!(read("Time,sum(rate(x[5m]))\n5,1.2K req/s\n", [VALUE]), Ok([vec![(5, 1200.0)]]));
}

#[test]
fn a_time_may_be_written_in_many_ways() {
    for cell in [
        "1767619020",
        "1767619020000",
        "1767619020000000000",
        "2026-01-05T13:17:00Z",
        "2026-01-05T13:17:00.250Z",
        "2026-01-05 08:17:00 -0500",
        "2026-01-05 13:17:00 +0000 UTC",
        "2026-01-05 13:17:00 UTC",
        "2026-01-05 13:17",
        "2026/1/5 13:17",
        "05.01.2026 13:17:00",
        "5-Jan-26 13:17",
        "January 5, 2026, 1:17:00\u{202f}PM",
    ] {
        assert_eq!(times(&[cell], &TimeOptions::default()), Ok(vec![START]), "{cell}");
    }
    assert_eq!(times(&["2026-01-05", "2026-1-6"], &TimeOptions::default()), Ok(vec![1_767_571_200, 1_767_657_600]));
}

#[test]
fn the_order_of_day_and_month_is_never_guessed() {
    let unsaid = TimeOptions::default();
    let said = |order| TimeOptions { date_order: Some(order), ..TimeOptions::default() };
    assert!(times(&["1/5/2026 1:17 PM"], &unsaid).unwrap_err().contains("line 2: Time is \"1/5/2026\"; say which"));
    assert_eq!(times(&["1/5/2026 1:17 PM"], &said(DateOrder::MonthFirst)), Ok(vec![START]));
    assert_eq!(times(&["05/01/26 13:17"], &said(DateOrder::DayFirst)), Ok(vec![START]));
    assert_eq!(times(&["5/1/2026 13:17", "13/1/2026 13:17"], &unsaid), Ok(vec![START, START + 8 * 86_400]));
    assert!(times(&["1/13/2026", "14/1/2026"], &unsaid).unwrap_err().contains("no date"));
}

#[test]
fn local_times_pass_a_clock_change_if_the_zone_is_given() {
    let berlin = TimeOptions { zone: TimeZone::get("Europe/Berlin").ok(), ..TimeOptions::default() };
    let cells = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"].map(|time| format!("2026-10-25 {time}"));
    let mut cells = cells.each_ref().map(String::as_str);
    assert!(times(&cells, &TimeOptions::default()).unwrap_err().contains("give --time-zone"));
    let expected: Vec<_> = (0..6).map(|step| 1_792_884_600 + 1800 * step).collect();
    assert_eq!(times(&cells, &berlin), Ok(expected.clone()));
    cells.reverse();
    assert_eq!(times(&cells, &berlin), Ok(expected));
}

#[test]
fn flags_choose_among_several_columns_or_series() {
    let table = format!("Time,web-a,web-b\n{START},0.5,\n{},1,2\n", START + 600);
    for file in [&table, REPLY] {
        let chosen = |name| read(file, [Column { chosen: Some(name), ..CPU }]);
        assert!(read(file, [CPU]).unwrap_err().contains("name one with --cpu-column"), "{file}");
        assert_eq!(chosen("WEB-A"), Ok([vec![(START, 0.5), (START + 600, 1.0)]]));
        assert_eq!(chosen("web-*"), Ok([vec![(START, 0.5), (START + 600, 2.0)]]));
        assert!(chosen("web").unwrap_err().contains("could be any of"));
        assert!(chosen("db").unwrap_err().contains("matches none of"));
    }
    let options = TimeOptions { column: Some("Zeit".into()), ..TimeOptions::default() };
    assert_eq!(crate::read(&b"Zeit;Last\n60;1,5\n"[..], &[VALUE], &options).unwrap(), [vec![(60, 1.5)]]);
}

#[test]
fn two_series_are_paired_even_if_their_times_differ() {
    let (cpu, memory) = ([(0, 1.0), (60, 2.0), (120, 3.0), (180, 4.0)], [(7, 10.0), (67, 20.0), (300, 30.0)]);
    assert_eq!(pair(&cpu, &memory), [(60, [2.0, 10.0]), (120, [3.0, 20.0])]);
}

#[test]
fn a_row_that_could_be_misread_is_refused_with_its_line_and_cause() {
    for (row, cause) in [
        ("600,50%,1", "line 5: cpu_cores is \"50%\", in an unknown unit"),
        ("600,0,5,1024", "line 5: it has more cells"),
        ("600,1", "too few cells"),
        ("600,1,\"1,073,741,824\"", "no thousands separator"),
        ("600,NaN,1", "plain number"),
        ("600,,1", "cpu_cores is empty"),
        ("600,-1,1", "not from 0"),
        ("1767619020000,1,1", "check its unit"),
        ("300,1,1", "not after 300"),
        ("Total,1,1", "t_seconds is \"Total\""),
        ("600,1,\"1\n900,1,1", "a quote that is not closed"),
    ] {
        let error = read(format!("{CLEAN}\n{row}\n").replace('\n', "\r\n"), [CPU, MEMORY]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(read(format!("{CLEAN}600,1,524.288").replace(',', ";"), [CPU, MEMORY]).is_err());
}

#[test]
fn a_file_that_could_be_misread_is_refused_with_the_cause() {
    for (file, cause) in [
        ("PK\x03\x04\0\0", "CSV UTF-8"),
        ("time,cpu\n1,2\n", "no header for memory_bytes"),
        ("when,cpu,memory\n1,2,3\n", "--time-column"),
        ("Date,Time,cpu,memory\n", "the time could be any of \"Date\", \"Time\""),
        ("Time,cpu,memory\n", "no rows"),
        ("Time,cpu,memory\n1,1,\n", "no values for memory_bytes"),
        ("Time,cpu,memory\n1,500,1e9\n", "the unit of \"cpu\" is unclear"),
        ("Time,cpu,memory\n1,1,512\n", "the unit of \"memory\" is unclear"),
        ("Date,cpu,memory\n46023,1,1e9\n", "a spreadsheet's number for a date"),
        ("Time,CPU %,memory\n1,50,1e9\n", "percentage"),
        ("Time,container_cpu_usage_seconds_total,memory\n1,5,1e9\n", "rate()"),
        (r#"{"status": "error", "error": "timeout"}"#, "an error from Prometheus"),
        (r#"{"data": {"resultType": "vector", "result": []}}"#, "ask query_range"),
        (r#"{"data": {"resultType": "matrix", "result": []}}"#, "no series"),
        (&REPLY[..100], "not a reply"),
    ] {
        let error = read(file, [CPU, MEMORY]).unwrap_err();
        assert!(error.contains(cause), "{file}: {error}");
    }
    let zipped = gzip(CLEAN.as_bytes());
    assert!(read(&zipped[..zipped.len() - 4], [CPU, MEMORY]).is_err());
}

#[test]
fn a_huge_line_is_refused_after_reading_only_its_start() {
    let mebibyte = gzip(&vec![b','; 1 << 20]);
    for (start, cause) in [("", "first line is over 256 KiB"), (CLEAN, "line 4 is over 256 KiB")] {
        let file = [gzip(start.as_bytes()), mebibyte.repeat(100)].concat();
        let mut unread = &file[..];
        let error = crate::read(&mut unread, &[CPU, MEMORY], &TimeOptions::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(unread.len() > file.len() / 2);
    }
    let endless = CLEAN.as_bytes().chain(io::repeat(b'\n'));
    assert!(crate::read(endless, &[CPU, MEMORY], &TimeOptions::default()).is_err());
}
