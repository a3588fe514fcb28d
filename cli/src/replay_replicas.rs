//! `kubectl podfit replay-replicas`: what a horizontal autoscaler would have done with a history of demand.

mod comparison;
mod live;
mod report;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use podfit_api::duration;
use podfit_backfill::{Backfill, BackfillFlags};
use podfit_replicas::simulation::{Row, Setup, simulate};
use podfit_replicas::{Behavior, Rules};

use self::comparison::Comparison;
use self::live::Live;
use crate::connection::Connection;
use crate::page::{Data, Page};
use crate::reference::Reference;
use crate::{input, kubeconfig, plot};

/// Compares autoscaler settings and the forecast on a history of demand. It needs no cluster
#[derive(clap::Args)]
#[command(mut_arg("history_resolution", |arg| arg.default_value("1m")))]
pub struct Args {
    /// CSV files with t_seconds,value, or saved query_range replies, plain or gzipped
    #[arg(value_name = "FILE", required_unless_present = "prometheus", conflicts_with = "prometheus")]
    files: Vec<String>,
    /// The demand that one pod serves at 100% [default: the target value of --from, or else 1]
    #[arg(long, value_name = "DEMAND", value_parser = positive)]
    pod_capacity: Option<f64>,
    /// Choose each history's pod capacity so that its 99th percentile needs this many pods
    #[arg(long, value_name = "PODS", value_parser = positive, conflicts_with = "pod_capacity")]
    peak_pods: Option<f64>,
    /// The share of its capacity that each pod should use [default: 70]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    target_utilization: Option<f64>,
    /// How long a new pod needs before it serves
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = signed)]
    start_up: SignedDuration,
    /// [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    min_replicas: Option<i32>,
    /// [default: 1000]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    max_replicas: Option<i32>,
    /// The stabilization window for scaling down [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = signed)]
    scale_down_window: Option<SignedDuration>,
    /// With --output=csv, use the forecast. The other formats always show both
    #[arg(long)]
    forecast: bool,
    /// Take the settings that no flag gives from the cluster: hpa/NAME or so/NAME
    #[arg(long, value_name = "KIND/NAME")]
    from: Option<Reference>,
    /// What to print; csv is the replica count in force at each row of one history
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Also draw the demand against the replicas, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// How much of the start of each history is left out of the scores
    #[arg(long, value_name = "DURATION", default_value = "2d", value_parser = signed)]
    warm_up: SignedDuration,
    /// Read the demand from this Prometheus server
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// With --prometheus, the query for the total demand [default: that of the trigger of --from]
    #[arg(long, value_name = "PROMQL", requires = "prometheus")]
    query: Option<String>,
    /// The column or series with the demand, if there are several
    #[arg(long, value_name = "NAME", help_heading = "Reading files")]
    value_column: Option<String>,
    #[command(flatten)]
    time: input::TimeFlags,
    #[command(flatten)]
    backfill: BackfillFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

/// One history, with its demand in pods.
struct Series {
    name: String,
    rows: Vec<Row>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("give a number above 0")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = positive(text.trim().trim_end_matches('%')).ok().filter(|percent| (1.0..=1000.0).contains(percent));
    percent.ok_or("give a percentage from 1 to 1000, such as 70")
}

fn signed(text: &str) -> anyhow::Result<SignedDuration> {
    let length: Duration = duration::parse(text).map_err(anyhow::Error::msg)?;
    Ok(length.try_into()?)
}

pub async fn run(args: &Args, cluster: &kubeconfig::Flags, page: &mut Page) -> anyhow::Result<()> {
    let live = match &args.from {
        Some(name) => Some(Live::read(name, &Connection::open(cluster).await?).await?),
        None => None,
    };
    let live = live.as_ref();
    let capacity = args.pod_capacity.or(live.and_then(|live| live.value_per_replica)).unwrap_or(1.0);
    let given = setup(args, live, capacity)?;
    let series = read(args, live, capacity).await?;

    if args.output == Format::Csv {
        let [Series { rows, .. }] = &series[..] else { bail!("--output=csv is for one history; give one file") };
        let setup = Setup { forecast: args.forecast || live.is_some_and(|live| live.forecasts), ..given };
        page.line("t_seconds,replicas");
        for (row, count) in rows.iter().zip(simulate(rows, &setup)) {
            page.line(format_args!("{},{count}", row.at.as_second()));
        }
        return draw(args, &series, &[("replicas", &setup)]);
    }
    let comparison = Comparison::of(&series, &given, args.warm_up)?;
    let [given, best_plain, forecast, _] = comparison.entries().map(|(name, entry)| (name, &entry.setup));
    draw(args, &series, &[given, best_plain, forecast])?;
    let manifest = live::manifest(live, &comparison.choice().setup, capacity);
    if args.output == Format::Json {
        return page.data(Data::Json, &report::json(&comparison, manifest));
    }
    report::write(&comparison, live.is_some(), page);
    page.manifests(Data::Yaml, &[manifest])
}

/// The flags, over the live object's settings, over the defaults.
fn setup(args: &Args, live: Option<&Live>, capacity: f64) -> anyhow::Result<Setup> {
    let default = Rules { min: 1, max: 1000, behavior: Some(Behavior::default()) };
    let mut rules = live.map_or(default, |live| live.rules.clone());
    rules.min = args.min_replicas.unwrap_or(rules.min).max(1);
    rules.max = args.max_replicas.unwrap_or(rules.max);
    ensure!(rules.min <= rules.max, "--min-replicas is {}, which is above the maximum of {}", rules.min, rules.max);
    if let Some(window) = args.scale_down_window {
        rules.behavior.get_or_insert_default().down.window = Some(window);
    }
    let of_live =
        live.and_then(|live| live.utilization.or(live.value_per_replica.map(|value| 100.0 * value / capacity)));
    let target = args.target_utilization.or(of_live).unwrap_or(70.0) / 100.0;
    Ok(Setup { rules, target, start_up: args.start_up, forecast: false })
}

async fn read(args: &Args, live: Option<&Live>, capacity: f64) -> anyhow::Result<Vec<Series>> {
    let in_pods = |name: &str, values: Vec<(i64, f64)>| {
        ensure!(values.len() > 1, "{name} has fewer than two values");
        let capacity = args.peak_pods.map_or(capacity, |pods| peak(&values) / pods);
        ensure!(capacity > 0.0, "{name} is nearly always 0, so --peak-pods cannot be used");
        let row =
            |(at, value): (i64, f64)| Ok(Row { at: Timestamp::from_second(at)?, demand: value.max(0.0) / capacity });
        Ok(Series { name: name.into(), rows: values.into_iter().map(row).collect::<anyhow::Result<_>>()? })
    };
    if let Some(address) = &args.prometheus {
        let query = args.query.as_ref().or(live.and_then(|live| live.query.as_ref()));
        let query = query.context("--prometheus needs --query, such as sum(rate(http_requests_total[2m]))")?;
        let server = Backfill::new(address, args.backfill.clone(), Box::new(|_, _| {}))?;
        return Ok(vec![in_pods("the query", server.values(query, Timestamp::now().as_second()).await?)?]);
    }
    let of_file = |file: &String| in_pods(file, input::read_values(file, args.value_column.as_deref(), &args.time)?);
    args.files.iter().map(of_file).collect()
}

/// The 99th percentile.
fn peak(values: &[(i64, f64)]) -> f64 {
    let mut values: Vec<_> = values.iter().map(|(_, value)| *value).collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) * 99 / 100]
}

fn draw(args: &Args, series: &[Series], setups: &[(&str, &Setup)]) -> anyhow::Result<()> {
    let Some(path) = &args.plot else { return Ok(()) };
    let panel = |Series { name, rows }: &Series| {
        let counts = setups.iter().map(|(_, setup)| simulate(rows, setup).into_iter().map(f64::from).collect());
        [plot::Panel {
            title: format!("{name}: pods"),
            times: rows.iter().map(|row| row.at.as_second()).collect(),
            lines: [rows.iter().map(|row| row.demand).collect()].into_iter().chain(counts).collect(),
        }]
    };
    let names: Vec<_> = ["demand"].into_iter().chain(setups.iter().map(|(name, _)| *name)).collect();
    plot::save(path, &series.iter().map(panel).collect::<Vec<_>>(), &names)
}
