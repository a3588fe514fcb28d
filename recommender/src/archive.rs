//! A workload's earlier usage, from cAdvisor's series in Prometheus.
//!
//! Most of the pods behind that usage are long gone, so they are found by the names that their controller gives, and
//! by their labels too if a metric for those is named. Usage is read a day at a time, for one workload at a time.

mod flags;
mod pods;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
pub use flags::ArchiveFlags;
use podfit_api::{ByResource, Resource, Selector};
use podfit_cluster::http::{Client, Limits};
use podfit_cluster::prometheus::{self, Prometheus, Series, quote};
use podfit_model::{DAY, MINUTE, Sample, Seconds, UnixTime};
pub use pods::name_pattern;

use self::flags::Schema;

const MAX_ANSWER_BYTES: usize = 64 << 20;
/// A server that is busy or restarting is asked again after each of these.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// Keeps a query's URL within what proxies accept.
const NAMES_PER_QUERY: usize = 50;

/// Told of each request: the HTTP status, if there was one, and how long it took.
pub type Observer = Box<dyn Fn(Option<u16>, Duration) + Send + Sync>;

/// A Prometheus server with container usage.
pub struct Archive {
    flags: ArchiveFlags,
    address: String,
    client: Client,
    observer: Observer,
}

/// Whose usage to read.
#[derive(Debug)]
pub struct Target {
    pub namespace: String,
    /// A regular expression for its pods' names, from [`name_pattern`].
    pub pattern: String,
    /// Its pods' labels.
    pub selector: Option<Selector>,
}

/// What is known of one piece of time, by container, pod and time.
type Piece = BTreeMap<(String, String), BTreeMap<UnixTime, ByResource<Option<i64>>>>;

impl Archive {
    pub fn new(address: &str, flags: ArchiveFlags, observer: Observer) -> anyhow::Result<Self> {
        flags.headers()?;
        Ok(Self { client: Client::new(&flags.tls()?)?, address: address.into(), flags, observer })
    }

    /// The earliest time that is wanted, if there is room for a sample between it and `end`.
    pub fn start(&self, end: UnixTime, now: UnixTime) -> Option<UnixTime> {
        Some(now - self.flags.history_length.as_secs() as Seconds).filter(|start| end - start >= self.step())
    }

    fn step(&self) -> Seconds {
        (self.flags.history_resolution.as_secs() as Seconds).max(1)
    }

    /// Calls `each` with the container, the pod and a sample, for every step from `start` to `end`. A pod's samples come
    /// in order. Each is dated at the start of its step, and has the step's mean CPU and highest memory.
    pub async fn read(
        &self,
        target: &Target,
        (start, end): (UnixTime, UnixTime),
        mut each: impl FnMut(&str, &str, Sample),
    ) -> anyhow::Result<()> {
        let server = Prometheus {
            client: self.client.clone(),
            address: self.address.clone(),
            // Read each time, since a mounted token is rotated.
            headers: self.flags.headers()?,
            limits: Limits { time: self.flags.prometheus_query_timeout, bytes: MAX_ANSWER_BYTES },
        };
        let step = self.step();
        let labelled = self.labelled_pods(&server, target, start, end).await?;
        let by_label = labelled.chunks(NAMES_PER_QUERY).map(|names| names.join("|"));
        let patterns: Vec<_> = [target.pattern.clone()].into_iter().chain(by_label).collect();

        let first = end - ((end - start) / step - 1) * step;
        let points = (DAY / step).clamp(1, 1440);
        for schema in self.flags.schemas() {
            let mut found = false;
            for from in (first..=end).step_by((points * step) as usize) {
                let range = (from, end.min(from + (points - 1) * step));
                let mut piece = Piece::new();
                for pattern in &patterns {
                    self.read_piece(&server, &schema, (&target.namespace, pattern), range, &mut piece).await?;
                }
                for ((container, pod), points) in piece {
                    found = true;
                    let count = (step / MINUTE).max(1) as u32;
                    points
                        .into_iter()
                        .for_each(|(at, usage)| each(&container, &pod, Sample { at: at - step, usage, count }));
                }
            }
            if found {
                break;
            }
        }
        Ok(())
    }

    async fn read_piece(
        &self,
        server: &Prometheus,
        schema: &Schema<'_>,
        (namespace, pattern): (&str, &str),
        (from, to): (UnixTime, UnixTime),
        piece: &mut Piece,
    ) -> anyhow::Result<()> {
        let Schema { job, pod, container, .. } = schema;
        let job = if job.is_empty() { String::new() } else { format!("job={},", quote(job)) };
        let (namespace_label, namespace, pattern) =
            (&self.flags.container_namespace_label, quote(namespace), quote(pattern));
        let matchers =
            format!(r#"{job}{namespace_label}={namespace},{pod}=~{pattern},{container}!="POD",{container}!="""#);
        let step = self.step();
        for resource in Resource::ALL {
            let (function, metric, per_unit) = match resource {
                Resource::Cpu => ("rate", &self.flags.history_cpu_metric, 1000.0),
                Resource::Memory => ("max_over_time", &self.flags.history_memory_metric, 1.0),
            };
            // A container has several series if it restarted, or if two jobs scrape it.
            let query = format!("max by ({pod},{container}) ({function}({metric}{{{matchers}}}[{step}s]))");
            for mut series in self.ask(server, &query, (from, to), step).await? {
                let Some(key) = series.labels.remove(*container).zip(series.labels.remove(*pod)) else { continue };
                let points = piece.entry(key).or_default();
                for (at, value) in
                    series.points.into_iter().filter(|(at, value)| (from..=to).contains(at) && value.is_finite())
                {
                    points.entry(at).or_default()[resource] = Some(((value * per_unit).round() as i64).max(0));
                }
            }
        }
        Ok(())
    }

    /// The pods, as regular expressions, whose labels in `--metric-for-pod-labels` match the target's selector.
    async fn labelled_pods(
        &self,
        server: &Prometheus,
        target: &Target,
        start: UnixTime,
        end: UnixTime,
    ) -> anyhow::Result<Vec<String>> {
        let (Some(metric), Some(selector)) = (&self.flags.metric_for_pod_labels, &target.selector) else {
            return Ok(Vec::new());
        };
        let scoped =
            pods::with_matcher(metric, &format!("{}={}", self.flags.pod_namespace_label, quote(&target.namespace)));
        let query = format!("count_over_time({scoped}[{}s])", end - start);
        let series = self.ask(server, &query, (end, end), self.step()).await.context("--metric-for-pod-labels")?;
        let matching =
            series.iter().filter(|series| pods::selects(selector, &self.flags.pod_label_prefix, &series.labels));
        let mut names: Vec<_> = matching.filter_map(|series| series.labels.get(&self.flags.pod_name_label)).collect();
        names.sort_unstable();
        names.dedup();
        Ok(names.into_iter().map(|name| name_pattern("Pod", name)).collect())
    }

    async fn ask(
        &self,
        server: &Prometheus,
        query: &str,
        (from, to): (UnixTime, UnixTime),
        step: Seconds,
    ) -> Result<Vec<Series>, prometheus::Error> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let began = Instant::now();
            let answer = server.query_range(query, from, to, step).await;
            let status = match &answer {
                Ok(_) => Some(200),
                Err(prometheus::Error::Answer { status, .. }) => Some(status.as_u16()),
                Err(prometheus::Error::Http(_)) => None,
            };
            (self.observer)(status, began.elapsed());
            match delays.next().filter(|_| matches!(status, Some(429 | 500..))) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return answer,
            }
        }
    }
}
