//! `kubectl podfit replay`: what each model would have reserved for a history of usage.

mod report;
mod score;
mod simulate;
mod source;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use podfit_advice::{ModelFlags, OutputFlags};
use podfit_api::annotations::Model;
use podfit_api::{ByResource, Resource, Selector, duration};
use podfit_backfill::BackfillFlags;
use podfit_model::{MINUTE, Seconds, UnixTime};

use crate::plot::{self, Panel};
use crate::{input, parallel};

/// Compare the models on a history of usage. It needs no cluster
#[derive(clap::Args)]
#[command(mut_arg("history_resolution", |arg| arg.default_value("5m")))]
#[command(mut_arg("model", |arg| arg.help("histogram or adaptive; without it, both side by side")))]
pub struct Args {
    /// CSV files of time, CPU and memory, or saved query_range replies, plain or gzipped; with --prometheus, workloads as KIND/NAME
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<String>,
    /// What to print; csv is the request in force at each row of one history, under one model
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Also draw usage against each model's request, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// How much of the start of each history is left out of the scores
    #[arg(long, value_name = "DURATION", default_value = "2d", value_parser = duration::parse)]
    warm_up: Duration,
    /// Read the workloads' usage from this Prometheus server
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// With --prometheus, only this container
    #[arg(short, long, value_name = "NAME", requires = "prometheus")]
    container: Option<String>,
    /// With --metric-for-pod-labels, the labels of further pods that count as the workload's
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "metric_for_pod_labels")]
    selector: Option<Selector>,
    #[command(flatten)]
    files: input::UsageFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    rounding: OutputFlags,
    #[command(flatten)]
    backfill: BackfillFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

/// One container's usage.
struct Series {
    name: String,
    /// At least one, in order of time.
    points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Point {
    at: UnixTime,
    /// Millicores and bytes, unrounded.
    usage: ByResource<f64>,
}

/// Millicores and bytes.
type Request = ByResource<i64>;

/// A series, and for each model the request in force at each of its points.
struct Run<'a> {
    series: &'a Series,
    requests: Vec<Vec<Request>>,
}

impl Run<'_> {
    fn panel(&self, resource: Resource) -> Panel {
        let (unit, size) = ByResource { cpu: ("cores", 1000.0), memory: ("GiB", (1u64 << 30) as f64) }[resource];
        let points = &self.series.points;
        let usage = points.iter().map(|point| point.usage[resource] / size).collect();
        let requests = self.requests.iter().map(|all| all.iter().map(|one| one[resource] as f64 / size).collect());
        Panel {
            title: format!("{}: {resource}, {unit}", self.series.name),
            times: points.iter().map(|point| point.at).collect(),
            lines: [usage].into_iter().chain(requests).collect(),
        }
    }
}

impl Series {
    /// The time that one point stands for: the median gap, so that a hole in the data counts for nothing.
    fn interval(&self) -> Seconds {
        let mut gaps: Vec<_> = self.points.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
        gaps.sort_unstable();
        gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(MINUTE)
    }
}

/// Runs the command. `namespace` is that of any workloads.
pub async fn run(args: &Args, namespace: &str, out: &mut impl Write) -> anyhow::Result<()> {
    let models = match args.model.model {
        None if args.output != Format::Csv => vec![Model::Histogram, Model::Adaptive],
        chosen => vec![chosen.unwrap_or_default()],
    };
    let names: Vec<_> = models.iter().map(|model| model.name()).collect();
    let series = source::read(args, namespace).await?;
    ensure!(
        args.output != Format::Csv || series.len() == 1,
        "--output=csv is for one history; give one file, or --container"
    );

    let runs = replay_all(&series, &models, args)?;
    if let Some(path) = &args.plot {
        let rows: Vec<_> = runs.iter().map(|run| Resource::ALL.map(|resource| run.panel(resource))).collect();
        plot::save(path, &rows, &[&["usage"], &names[..]].concat())?;
    }
    let text = match args.output {
        Format::Csv => report::csv(&runs[0]),
        Format::Json => report::Report::of(&runs, &names, args.warm_up)?.json(),
        Format::Table => report::Report::of(&runs, &names, args.warm_up)?.table(),
    };
    Ok(out.write_all(text.as_bytes())?)
}

/// Replays every series under every model, on all cores.
fn replay_all<'a>(series: &'a [Series], models: &[Model], args: &Args) -> anyhow::Result<Vec<Run<'a>>> {
    let replay = |series: &'a Series| {
        let requests = models.iter().map(|model| simulate::requests(series, *model, &args.model, &args.rounding));
        Ok(Run { series, requests: requests.collect::<anyhow::Result<_>>()? })
    };
    parallel::map(series, replay).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use podfit_model::{DAY, HOUR};

    use super::*;

    pub(super) fn args(words: &[&str]) -> Args {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            args: Args,
        }
        Command::parse_from([&["replay"], words].concat()).args
    }

    /// Replays four days in which CPU is 4 cores for eight hours a day, and else half a core.
    async fn replay(flags: &[&str]) -> anyhow::Result<String> {
        let row = |at: i64| format!("{at},{},1000000000\n", if at % DAY < 8 * HOUR { 4.0 } else { 0.5 });
        let mut file = tempfile::Builder::new().prefix("a<b&c").tempfile()?;
        write!(file, "t_seconds,cpu_cores,memory_bytes\n{}", (0..4 * DAY).step_by(600).map(row).collect::<String>())?;
        let mut out = Vec::new();
        run(&args(&[flags, &[&file.path().to_string_lossy()]].concat()), "default", &mut out).await?;
        Ok(String::from_utf8(out)?)
    }

    #[tokio::test]
    async fn the_models_are_compared_and_drawn() {
        let plot = tempfile::NamedTempFile::new().unwrap();
        let json = replay(&["--output=json", "--plot", &plot.path().to_string_lossy()]).await.unwrap();
        let scores: serde_json::Value = serde_json::from_str(&json).unwrap();
        let reserved = |model: &str| scores["models"][model]["cpu_reserved_core_hours"].as_f64().unwrap();
        assert!(
            (reserved("histogram") / 48.0 - 4.742).abs() < 1e-9 && reserved("adaptive") < 0.6 * reserved("histogram"),
            "{json}"
        );
        assert!(replay(&[]).await.unwrap().contains(&format!("{:.1}", reserved("adaptive"))));

        let svg = std::fs::read_to_string(plot.path()).unwrap();
        assert!(svg.matches("<polyline").count() == 6 && svg.contains("a&lt;b&amp;c"));
    }

    #[tokio::test]
    async fn csv_has_a_row_for_each_input_row_and_follows_the_models_flags() {
        let csv = replay(&["--model=adaptive", "--output=csv", "--pod-recommendation-min-memory-mb=16"]).await.unwrap();
        let rows: Vec<_> = csv.lines().collect();
        assert_eq!(rows[..2], ["t_seconds,cpu_request_cores,memory_request_bytes", "0,0.025,16777216"]);
        assert!(rows.len() == 1 + 4 * 144 && rows[2].starts_with("600,4."), "{}", rows[2]);
    }

    #[tokio::test]
    async fn cpu_and_memory_may_come_from_two_exports() {
        let folder = tempfile::tempdir().unwrap();
        let save = |name: &str, text: &str| {
            std::fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name).to_string_lossy().into_owned()
        };
        let own =
            save("own.csv", "t_seconds,cpu_cores,memory_bytes\n1767619020,2,1073741824\n1767619320,1,1073741824\n");
        let cpu = save("cpu.csv", "Time,web-a,web-b\n5/1/2026 14:17,2,0.5\n5/1/2026 14:22,,1\n");
        let values = r#"[[1767619020, "1073741824"], [1767619320, "1073741824"]]"#;
        let memory =
            format!(r#"{{"data": {{"resultType": "matrix", "result": [{{"metric": {{}}, "values": {values}}}]}}}}"#);
        let memory = save("memory.json", &memory);
        let flags =
            ["--cpu-column=web-*", "--time-zone=Europe/Berlin", "--date-order=dmy", "--memory-file", &memory, &cpu];

        let points = async |words: &[&str]| source::read(&args(words), "default").await.unwrap().remove(0).points;
        let expected = points(&[&own]).await;
        assert_eq!(
            expected[0],
            Point { at: 1_767_619_020, usage: ByResource { cpu: 2000.0, memory: 1_073_741_824.0 } }
        );
        assert_eq!(points(&flags).await, expected);
    }

    #[tokio::test]
    async fn a_history_that_is_all_warm_up_is_refused_with_the_cure() {
        assert!(replay(&["--warm-up=5d"]).await.unwrap_err().to_string().contains("shorten --warm-up"));
    }
}
