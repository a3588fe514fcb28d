//! podfit at Kubernetes' size limit, against a synthetic API server.
//!
//! The server copies one workload's objects, taken from the real cluster, under as many names as it is told. Its
//! watches report nothing until they end, and it forgets what is written to it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use jiff::Timestamp;
use testbed::*;
use tokio::sync::Notify;

use crate::Figures;
use crate::load::{Load, MEMORY};
use crate::meter::{peak_memory, watch};

const WORKLOADS_IN_A_NAMESPACE: usize = 10;
/// The key of the pod metrics, whose plural is `pods` too.
const USAGE: &str = "PodMetrics";

/// The objects of the workload `service-0` in `team-0`, as JSON text by plural.
pub struct Templates(HashMap<&'static str, Vec<String>>);

struct Server {
    templates: Arc<Templates>,
    workloads: usize,
    expiry: Notify,
    resizes: AtomicU32,
}

impl Templates {
    /// Takes them from a cluster whose pods nothing has resized yet.
    pub fn capture(load: &Load) -> Arc<Self> {
        load.reset_autoscalers();
        let (ns, name) = load.each().next().expect("a workload");
        let _recommender = ns.start("recommender", &[]);
        wait("a recommendation", || ns.get("vpa", &name).is("RecommendationProvided"));
        let plurals =
            ["pods", "replicasets", "deployments", "verticalpodautoscalers", "verticalpodautoscalercheckpoints", USAGE];
        let texts = |plural| {
            let own = |object: &&Value| format!("{}-", object.name()).starts_with(&format!("{name}-"));
            ns.list(plural).iter().filter(own).map(Value::to_string).collect()
        };
        Arc::new(Self(plurals.map(|plural| (plural, texts(plural))).into()))
    }

    /// The same with three times the memory, so that every pod is due to shrink.
    pub fn oversized(&self) -> Arc<Self> {
        let [settled, tripled] = [MEMORY, 3 * MEMORY].map(|mebibytes| format!(r#""{mebibytes}Mi""#));
        let enlarge = |texts: &[String]| texts.iter().map(|text| text.replace(&settled, &tripled)).collect();
        Arc::new(Self(self.0.iter().map(|(plural, texts)| (*plural, enlarge(texts))).collect()))
    }
}

pub fn measure(load: &Load, label: &str, templates: &Arc<Templates>, workloads: usize, minutes: u32) -> Figures {
    let server = Arc::new(Server { templates: templates.clone(), workloads, expiry: Notify::new(), resizes: 0.into() });
    let router = axum::Router::new().fallback(answer).with_state(server.clone());
    let port = load.cluster.serve_tls(Ipv4Addr::LOCALHOST, router);
    let kubeconfig = format!("--kubeconfig={}", load.cluster.kubeconfig_for_server(port).display());
    let identity = load.cluster.authority().issue("webhook", &["127.0.0.1"]);
    let tls = [("tls-cert-file", &identity.certificate), ("tls-private-key", &identity.key)]
        .map(|(flag, file)| format!("--{flag}={}", file.display()));

    let mut figures = Figures::default();
    let components: [(&str, &[&str]); 3] = [
        ("recommender", &["--recommender-interval=1m"]),
        ("updater", &["--updater-interval=1m", "--use-admission-controller-status=false"]),
        ("webhook", &["--register-webhook=false", &tls[0], &tls[1]]),
    ];
    let mut record = |name: &str, what: &str, value| figures.record(&format!("{label}: {name}: {what}"), value);
    let running = components.map(|(name, flags)| {
        let start = Instant::now();
        let component = load.cluster.start_component(name, &[&[kubeconfig.as_str()], flags].concat());
        record(name, "seconds until ready", start.elapsed().as_secs_f64());
        component
    });
    let passes = |index: usize| {
        let name = |part| format!("vpa_{}_execution_latency_seconds_{part}", components[index].0);
        ["sum", "count"].map(|part| running[index].metric(&name(part), &[("step", "total")]))
    };
    wait_up_to(seconds(120), "the first passes", || {
        // A scrape has a line for each container, so a quick series of them would slow the pass down.
        sleep(seconds(10));
        [0, 1].iter().all(|index| passes(*index)[1] > 0.0)
    });
    let first_passes = [0, 1].map(passes);
    server.resizes.store(0, Ordering::Relaxed);
    let window = watch(&load.cluster, &running.each_ref().map(|component| &**component), minutes);
    record("updater", "resizes a minute", f64::from(server.resizes.load(Ordering::Relaxed)) / f64::from(minutes));
    for (index, [seconds_before, count_before]) in first_passes.into_iter().enumerate() {
        let [seconds, count] = passes(index);
        record(components[index].0, "seconds for the first pass", seconds_before / count_before);
        record(components[index].0, "seconds a pass", (seconds - seconds_before) / (count - count_before));
    }
    server.expiry.notify_waiters();
    sleep(seconds(10 + workloads as u64 / 300));
    for (((name, _), component), cpu) in components.iter().zip(&running).zip(window.cpu) {
        record(name, "CPU-seconds a minute", cpu);
        record(name, "peak memory, MiB", peak_memory(component));
    }
    figures
}

async fn answer(
    State(server): State<Arc<Server>>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    if query.contains_key("watch") {
        let span = query.get("timeoutSeconds").and_then(|text| text.parse().ok()).map_or(Duration::MAX, seconds);
        let expired = async move {
            tokio::time::timeout(span, server.expiry.notified()).await.ok()?;
            let status =
                json!({"kind": "Status", "status": "Failure", "reason": "Expired", "message": "", "code": 410});
            Some(Ok::<_, Infallible>(format!("{}\n", json!({"type": "ERROR", "object": status}))))
        };
        return Body::from_stream(futures::stream::once(expired).filter_map(std::future::ready)).into_response();
    }
    if uri.path() == "/version" {
        return json!({"major": "1", "minor": "34"}).to_string().into_response();
    }
    server.resizes.fetch_add(uri.path().ends_with("/resize").into(), Ordering::Relaxed);
    let segments: Vec<_> = uri.path().split('/').skip(if uri.path().starts_with("/apis") { 4 } else { 3 }).collect();
    let (namespace, plural, name) = match segments[..] {
        ["namespaces", namespace, plural, ref rest @ ..] => (Some(number(namespace)), plural, rest.first()),
        [plural] => (None, plural, None),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let plural = if uri.path().contains("/metrics.k8s.io/") { USAGE } else { plural };
    let Some(templates) = server.templates.0.get(plural) else {
        let is_list = method == Method::GET && name.is_none();
        return if is_list { page(&[], None) } else { "{}".into() }.into_response();
    };
    if name.is_some() || method != Method::GET {
        return copy(&templates[0], name.map_or(0, |name| number(name))).into_response();
    }

    let workloads = namespace
        .map_or(0..server.workloads, |index| index * WORKLOADS_IN_A_NAMESPACE..(index + 1) * WORKLOADS_IN_A_NAMESPACE);
    let parameter = |key| query.get(key).and_then(|text| text.parse::<usize>().ok());
    let first = parameter("continue").unwrap_or(workloads.start);
    let end =
        parameter("limit").map_or(workloads.end, |limit| workloads.end.min(first + limit.div_ceil(templates.len())));
    let templates: Vec<_> =
        templates.iter().map(|text| if plural == USAGE { redate(text) } else { text.clone() }).collect();
    // The recommender reads usage with selectors such as `app in (service-1,service-2)`.
    let selected = query.get("labelSelector").and_then(|selector| selector.strip_prefix("app in (")?.strip_suffix(')'));
    let wanted: Vec<_> =
        selected.map_or_else(|| (first..end).collect(), |names| names.split(',').map(number).collect());
    let items: Vec<_> =
        wanted.into_iter().flat_map(|workload| templates.iter().map(move |it| copy(it, workload))).collect();
    page(&items, (end < workloads.end).then_some(end)).into_response()
}

/// The 7 in `team-7` or `service-7-app`.
fn number(name: &str) -> usize {
    name.split('-').nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

fn copy(template: &str, workload: usize) -> String {
    template
        .replace("service-0", &format!("service-{workload}"))
        .replace("team-0", &format!("team-{}", workload / WORKLOADS_IN_A_NAMESPACE))
        .replace(r#""uid":""#, &format!(r#""uid":"{workload}-"#))
}

fn redate(sample: &str) -> String {
    let sample = serde_json::from_str(sample).expect("JSON that was written here");
    merge(sample, json!({"timestamp": format!("{:.0}", Timestamp::now())})).to_string()
}

fn page(items: &[String], next: Option<usize>) -> String {
    let metadata = json!({"resourceVersion": "1", "continue": next.map(|next| next.to_string())});
    format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(","))
}
