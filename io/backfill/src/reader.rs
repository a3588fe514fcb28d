//! The queries for usage, and how their answers become samples.

use std::collections::BTreeMap;

use anyhow::Context;
use podfit_advice::{Record, seconds};
use podfit_api::ByResource;
use podfit_model::{MINUTE, Sample, Seconds, UnixTime};
use podfit_net::http::{Client, Limits};
use podfit_net::prometheus::{Series, quote};

use crate::flags::{BackfillFlags, Schema};
use crate::pods::{self, Target, name_pattern};
use crate::server::{Direct, Observer, Server, Transport};
use crate::steps::Steps;

const MAX_ANSWER_BYTES: usize = 64 << 20;
/// Keeps a query's URL within what proxies accept.
const NAMES_PER_QUERY: usize = 20;

/// A Prometheus server with container usage.
pub struct Backfill {
    pub(crate) flags: BackfillFlags,
    transport: Box<dyn Transport>,
    observer: Observer,
}

/// What is known of some steps, by container, pod and the end of the step.
pub(crate) type Points = BTreeMap<(String, String), BTreeMap<UnixTime, Point>>;

/// One container of one pod, during one step.
#[derive(Clone, Copy, Default)]
pub(crate) struct Point {
    /// Cores, averaged over the whole step.
    mean_cpu: Option<f64>,
    /// Cores while it ran, if it ran for only a part of the step.
    running_cpu: Option<f64>,
    /// Bytes.
    peak_memory: Option<f64>,
}

impl Point {
    /// A job that uses one core for five minutes of an hour needs one core, and counts as five samples.
    pub(crate) fn sample(self, end: UnixTime, length: Seconds) -> Sample {
        let (mut cpu, mut minutes) = (self.mean_cpu, (length / MINUTE) as f64);
        if let (Some(mean), Some(running)) = (self.mean_cpu, self.running_cpu)
            && running > mean
        {
            cpu = Some(running);
            minutes *= mean / running;
        }
        let whole = |amount: f64| (amount.round() as i64).max(0);
        let usage = ByResource { cpu: cpu.map(|cores| whole(cores * 1000.0)), memory: self.peak_memory.map(whole) };
        Sample { at: end - length, usage, count: (minutes.round() as u32).max(1) }
    }
}

impl Backfill {
    /// The server at a URL.
    pub fn new(address: &str, flags: BackfillFlags, observer: Observer) -> anyhow::Result<Self> {
        let direct = Direct { client: Client::new(&flags.tls()?)?, address: address.into() };
        Self::through(Box::new(direct), flags, observer)
    }

    /// The server that `transport` reaches.
    pub fn through(transport: Box<dyn Transport>, flags: BackfillFlags, observer: Observer) -> anyhow::Result<Self> {
        flags.headers()?;
        Ok(Self { flags, transport, observer })
    }

    /// The earliest time that is wanted, if there is room for a sample between it and `end`.
    pub fn start(&self, end: UnixTime, now: UnixTime) -> Option<UnixTime> {
        Some(now.saturating_sub(seconds(self.flags.history_length)).max(0)).filter(|start| end - start >= self.step())
    }

    /// The time before a record's first sample that should be read, if there is any.
    pub fn missing_range(&self, record: &Record, now: UnixTime) -> Option<(UnixTime, UnixTime)> {
        let end = record.first_sample().unwrap_or(now).min(now) - 1;
        Some((self.start(end, now)?, end))
    }

    /// Calls `each` with the container, the pod and a sample, for every step from `start` to `end`. A pod's samples come
    /// in order. Each is dated at the start of its step, and has the step's highest memory and its mean CPU while the
    /// container ran.
    pub async fn read(
        &self,
        target: &Target,
        (start, end): (UnixTime, UnixTime),
        mut each: impl FnMut(&str, &str, Sample),
    ) -> anyhow::Result<()> {
        let server = self.server()?;
        let labels = self.pod_labels(&server, &target.namespace, (start, end)).await?;
        let labelled: Vec<_> = self.selected(target, &labels).map(|name| name_pattern("Pod", name)).collect();
        let by_label = labelled.chunks(NAMES_PER_QUERY).map(|names| names.join("|"));
        let patterns: Vec<_> = [target.pattern.clone()].into_iter().chain(by_label).collect();

        for schema in self.flags.schemas() {
            let mut found = false;
            for steps in Steps::covering(start, end, self.step()) {
                let mut points = Points::new();
                for pattern in &patterns {
                    points.extend(self.points(&server, &schema, &target.namespace, pattern, steps).await?);
                }
                found |= !points.is_empty();
                for ((container, pod), points) in points {
                    for (at, point) in points {
                        each(&container, &pod, point.sample(at, steps.length));
                    }
                }
            }
            if found {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn step(&self) -> Seconds {
        seconds(self.flags.history_resolution)
    }

    /// The values of any query over `--history-length`, oldest first. It must give one series.
    pub async fn values(&self, query: &str, now: UnixTime) -> anyhow::Result<Vec<(UnixTime, f64)>> {
        let start = self.start(now, now).context("--history-length is shorter than --history-resolution")?;
        let (server, mut values) = (self.server()?, BTreeMap::new());
        for steps in Steps::covering(start, now - now % self.step(), self.step()) {
            for (at, value) in server.query(query, steps).await?.into_iter().flat_map(|series| series.points) {
                let earlier = values.insert(at, value);
                anyhow::ensure!(earlier.is_none(), "the query gives several series; wrap it in sum()");
            }
        }
        Ok(values.into_iter().filter(|(_, value)| value.is_finite()).collect())
    }

    pub(crate) fn server(&self) -> anyhow::Result<Server<'_>> {
        Ok(Server {
            transport: &*self.transport,
            observer: &self.observer,
            // Read each time, since a mounted token is rotated.
            headers: self.flags.headers()?,
            limits: Limits { time: self.flags.prometheus_query_timeout, bytes: MAX_ANSWER_BYTES },
        })
    }

    /// The usage of the pods whose names match `pattern`.
    pub(crate) async fn points(
        &self,
        server: &Server<'_>,
        schema: &Schema<'_>,
        namespace: &str,
        pattern: &str,
        steps: Steps,
    ) -> anyhow::Result<Points> {
        let Schema { job, pod, container } = schema;
        let job = if job.is_empty() { String::new() } else { format!("job={},", quote(job)) };
        let namespace = format!("{}={}", self.flags.container_namespace_label, quote(namespace));
        let matchers = format!(r#"{{{job}{namespace},{pod}=~{},{container}!="POD",{container}!=""}}"#, quote(pattern));
        let cpu = format!("{}{matchers}", self.flags.history_cpu_metric);
        let memory = format!("{}{matchers}", self.flags.history_memory_metric);
        let length = steps.length;

        let mut points = Points::new();
        let mut read = async |query: String, set: fn(&mut Point, f64)| {
            // A container has several series if it restarted, or if two jobs scrape it.
            for mut series in server.query(&format!("max by ({pod},{container}) ({query})"), steps).await? {
                let Some(key) = series.labels.remove(*container).zip(series.labels.remove(*pod)) else { continue };
                let points = points.entry(key).or_default();
                for (at, value) in series.points {
                    if (steps.first..=steps.last).contains(&at) && value.is_finite() {
                        set(points.entry(at).or_default(), value);
                    }
                }
            }
            anyhow::Ok(!points.is_empty())
        };
        let has_cpu = read(format!("rate({cpu}[{length}s])"), |point, cores| point.mean_cpu = Some(cores)).await?;
        if has_cpu {
            // `rate` divides by the whole step. `deriv` is the slope of the samples that exist, whatever the scrape
            // interval, so it is asked for the series that are missing at either end of the step.
            let partial = format!("deriv({cpu}[{length}s]) unless ({cpu} and {cpu} offset {length}s)");
            read(partial, |point, cores| point.running_cpu = Some(cores)).await?;
        }
        read(format!("max_over_time({memory}[{length}s])"), |point, bytes| point.peak_memory = Some(bytes)).await?;
        Ok(points)
    }

    /// The namespace's series of `--metric-for-pod-labels`, if that is set.
    pub(crate) async fn pod_labels(
        &self,
        server: &Server<'_>,
        namespace: &str,
        (start, end): (UnixTime, UnixTime),
    ) -> anyhow::Result<Vec<Series>> {
        let Some(metric) = &self.flags.metric_for_pod_labels else { return Ok(Vec::new()) };
        let scoped = pods::with_matcher(metric, &format!("{}={}", self.flags.pod_namespace_label, quote(namespace)));
        let query = format!("count_over_time({scoped}[{}s])", end - start);
        server.query(&query, Steps::single(start, end)).await.context("--metric-for-pod-labels")
    }

    /// The names of the pods whose labels match the target's selector.
    pub(crate) fn selected<'a>(
        &self,
        target: &Target,
        labels: &'a [Series],
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_selected = |series: &&Series| {
            let selects = |selector| pods::selects(selector, &self.flags.pod_label_prefix, &series.labels);
            target.selector.as_ref().is_some_and(selects)
        };
        let names =
            labels.iter().filter(is_selected).filter_map(|series| series.labels.get(&self.flags.pod_name_label));
        names.map(String::as_str).collect::<std::collections::BTreeSet<_>>().into_iter()
    }
}
