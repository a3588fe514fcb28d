//! Against a server that is scripted. The end-to-end tests run the queries on a real Prometheus.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::BoxFuture;
use podfit_model::{DAY, HOUR, Sample, UnixTime};
use podfit_net::http::{Error, Headers, Limits, Response};
use regex::Regex;
use serde_json::{Value, json};

use crate::{Backfill, Target, Transport, name_pattern};

const NOW: UnixTime = 1_767_619_020;
const PODS: [&str; 3] = ["web-6d4cf56db6-x7k2p", "web-canary-7f9b8c5d4-bq9zt", "db-0"];

/// Rounds a range down to its step, as Thanos' query frontend does. Its first answers carry the warnings.
struct Frontend {
    warnings: Vec<&'static str>,
    max_points: usize,
    asked: AtomicUsize,
}

impl Transport for Frontend {
    fn get<'a>(&'a self, path: &'a str, _: &'a Headers, _: Limits) -> BoxFuture<'a, Result<Response, Error>> {
        let parameters: HashMap<String, String> = serde_urlencoded::from_str(path.split_once('?').unwrap().1).unwrap();
        let [start, end, step] = ["start", "end", "step"].map(|name| parameters[name].parse::<i64>().unwrap());
        let pattern = parameters["query"].split_once("=~\"").and_then(|(_, rest)| rest.split_once('"')).unwrap().0;
        let pattern = Regex::new(&format!("^({pattern})$")).unwrap();
        let values: Vec<_> = (start - start % step..=end).step_by(step as usize).map(|at| json!([at, "1"])).collect();
        if values.len() > self.max_points {
            let body = br#"{"error": "query processing would load too many samples into memory"}"#.into();
            return Box::pin(async { Ok(Response { status: http::StatusCode::UNPROCESSABLE_ENTITY, body }) });
        }
        let warning = self.warnings.get(self.asked.fetch_add(1, Ordering::Relaxed));
        let is_partial = warning.is_some_and(|warning| !warning.starts_with("PromQL"));
        let pods = PODS.iter().filter(|pod| pattern.is_match(pod) && !is_partial);
        let result: Value =
            pods.map(|pod| json!({"metric": {"pod": pod, "container": "app"}, "values": values})).collect();
        let body = json!({"data": {"resultType": "matrix", "result": result}, "warnings": Vec::from_iter(warning)});
        Box::pin(async move { Ok(Response { status: http::StatusCode::OK, body: body.to_string().into() }) })
    }
}

fn backfill(warnings: &[&'static str]) -> Backfill {
    let frontend = Frontend { warnings: warnings.into(), max_points: 24, asked: AtomicUsize::new(0) };
    through(frontend)
}

fn through(frontend: Frontend) -> Backfill {
    Backfill::through(Box::new(frontend), crate::flags::tests::parse("").unwrap(), Box::new(|_, _| {})).unwrap()
}

fn target(kind: &str, name: &str) -> Target {
    Target { namespace: "shop".into(), pattern: name_pattern(kind, name), selector: None }
}

async fn read(backfill: &Backfill, target: &Target) -> anyhow::Result<Vec<(String, Sample)>> {
    let mut samples = Vec::new();
    backfill.read(target, (NOW - 2 * DAY, NOW), |_, pod, sample| samples.push((pod.into(), sample))).await?;
    Ok(samples)
}

#[tokio::test]
async fn no_hour_is_lost_behind_a_frontend_that_rounds_the_range() {
    let samples = read(&backfill(&[]), &target("Deployment", "web")).await.unwrap();
    assert_eq!(samples.len(), 48);
    assert!(samples.windows(2).all(|pair| pair[1].1.at - pair[0].1.at == HOUR));
    assert_eq!(samples[47].1.at + i64::from(samples[47].1.count) * 60, NOW);
}

#[tokio::test]
async fn a_partial_answer_is_asked_for_again_and_never_taken_as_whole() {
    let (web, down) = (target("Deployment", "web"), "No StoreAPIs matched for this query");
    let whole = read(&backfill(&[]), &web).await.unwrap();
    assert_eq!(read(&backfill(&[down]), &web).await.unwrap(), whole);
    assert_eq!(read(&backfill(&["PromQL info: metric might not be a counter"; 99]), &web).await.unwrap(), whole);
    let error = read(&backfill(&[down; 3]), &web).await.unwrap_err().to_string();
    assert!(error.contains("partial answer") && error.contains(down), "{error}");
}

#[tokio::test]
async fn a_range_that_is_too_large_for_the_server_is_read_in_parts() {
    let limited = |max_points| through(Frontend { warnings: Vec::new(), max_points, asked: AtomicUsize::new(0) });
    let web = target("Deployment", "web");
    assert_eq!(read(&limited(2), &web).await.unwrap(), read(&limited(24), &web).await.unwrap());
    assert!(read(&limited(0), &web).await.unwrap_err().to_string().contains("too many samples"));
}

#[tokio::test]
async fn a_namespace_gives_each_workload_the_samples_that_it_gets_alone() {
    let targets = [target("Deployment", "web"), target("StatefulSet", "db"), target("Deployment", "none")];
    let (backfill, mut together) = (backfill(&[]), vec![Vec::new(); 3]);
    let each = |index: usize, _: &str, pod: &str, sample| together[index].push((pod.to_owned(), sample));
    backfill.read_many(&targets, (NOW - 2 * DAY, NOW), each).await.unwrap();
    assert_eq!(together.iter().map(Vec::len).collect::<Vec<_>>(), [48, 48, 0]);
    for (target, samples) in targets.iter().zip(together) {
        assert_eq!(read(&backfill, target).await.unwrap(), samples);
    }
}
