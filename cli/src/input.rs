//! Histories from files, and the flags that say how to read them. `podfit_series` knows the formats.

use std::fs::File;
use std::io;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use jiff::tz::TimeZone;
use podfit_series::{Column, Sample, TimeOptions, Unit};

const HEADING: &str = "Reading files";

/// How to read a file's time column.
#[derive(clap::Args)]
pub struct TimeFlags {
    /// The column with the time, if it is not called t_seconds, Time, Timestamp or Date
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    time_column: Option<String>,
    /// The zone of times that name none, such as Europe/Berlin; without it, UTC
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get, help_heading = HEADING)]
    time_zone: Option<TimeZone>,
    /// Whether the day or the month comes first in a date such as 1/2/2026
    #[arg(long, value_name = "ORDER", help_heading = HEADING)]
    date_order: Option<DateOrder>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DateOrder {
    Dmy,
    Mdy,
}

/// Where in a file the usage is.
#[derive(clap::Args)]
pub struct UsageFlags {
    /// The column or series with the CPU usage: its name or a part of it. With a *, the highest of all that match
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    cpu_column: Option<String>,
    /// The same for the memory usage
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    memory_column: Option<String>,
    /// Read the memory usage from this file, and only the CPU usage from FILE
    #[arg(long, value_name = "FILE", conflicts_with = "prometheus", help_heading = HEADING)]
    pub memory_file: Option<String>,
    #[command(flatten)]
    time: TimeFlags,
}

/// The cores and bytes in use at each time, from `file` or, if that is `-`, from standard input.
pub fn read_usage(file: &str, flags: &UsageFlags) -> anyhow::Result<Vec<(i64, [f64; 2])>> {
    let cpu =
        Column { name: "cpu_cores", unit: Unit::Cores, flag: "--cpu-column", chosen: flags.cpu_column.as_deref() };
    let chosen = flags.memory_column.as_deref();
    let memory = Column { name: "memory_bytes", unit: Unit::Bytes, flag: "--memory-column", chosen };
    let [cpu, memory] = match &flags.memory_file {
        Some(memory_file) => {
            let [cpu] = read(file, &[cpu], &flags.time)?;
            let [memory] = read(memory_file, &[memory], &flags.time)?;
            [cpu, memory]
        }
        None => read(file, &[cpu, memory], &flags.time)?,
    };
    let usage = podfit_series::pair(&cpu, &memory);
    ensure!(!usage.is_empty(), "{file} has no time with both CPU and memory; export the same time range for both");
    Ok(usage)
}

fn read<const N: usize>(file: &str, columns: &[Column; N], time: &TimeFlags) -> anyhow::Result<[Vec<Sample>; N]> {
    let date_order = time.date_order.map(|order| match order {
        DateOrder::Dmy => podfit_series::DateOrder::DayFirst,
        DateOrder::Mdy => podfit_series::DateOrder::MonthFirst,
    });
    let options = TimeOptions { column: time.time_column.clone(), zone: time.time_zone.clone(), date_order };
    let read = || match file {
        "-" => podfit_series::read(io::stdin(), columns, &options),
        _ => podfit_series::read(File::open(file)?, columns, &options),
    };
    read().with_context(|| format!("cannot read {file}"))
}

/// One figure over time, such as a workload's demand. `column` is the value of `--value-column`.
pub fn read_values(file: &str, column: Option<&str>, time: &TimeFlags) -> anyhow::Result<Vec<Sample>> {
    let [values] =
        read(file, &[Column { name: "value", unit: Unit::Count, flag: "--value-column", chosen: column }], time)?;
    Ok(values)
}
