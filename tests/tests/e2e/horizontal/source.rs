//! What triggers read: a server whose answers a test sets, and a real Prometheus that scrapes it.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use testbed::*;

type Answer = Arc<dyn Fn(&HeaderMap) -> Option<(StatusCode, String)> + Send + Sync>;

/// A server on loopback that answers by the first segment of the path. Where it has no answer, it hangs.
#[derive(Clone, Default)]
pub struct Source {
    port: u16,
    answers: Arc<Mutex<HashMap<String, Answer>>>,
    requests: Arc<Mutex<HashMap<String, usize>>>,
}

impl Source {
    pub fn start() -> Self {
        let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let source = Self { port: listener.local_addr().unwrap().port(), ..Self::default() };
        runtime().spawn(axum::serve(listener, Router::new().fallback(serve).with_state(source.clone())).into_future());
        source
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://127.0.0.1:{}/{name}", self.port)
    }

    pub fn answer(
        &self,
        name: &str,
        answer: impl Fn(&HeaderMap) -> Option<(StatusCode, String)> + Send + Sync + 'static,
    ) {
        self.answers.lock().unwrap().insert(name.into(), Arc::new(answer));
    }

    pub fn set(&self, name: &str, body: impl ToString) {
        let body = body.to_string();
        self.answer(name, move |_| Some((StatusCode::OK, body.clone())));
    }

    /// Answers as Prometheus does for a query that gives these series.
    pub fn set_series(&self, name: &str, values: &[&str]) {
        let result: Vec<_> = values.iter().map(|value| json!({"metric": {}, "value": [1, value]})).collect();
        self.set(name, json!({"status": "success", "data": {"resultType": "vector", "result": result}}));
    }

    pub fn fail(&self, name: &str) {
        self.answer(name, |_| Some((StatusCode::SERVICE_UNAVAILABLE, String::new())));
    }

    /// A `prometheus` trigger on [`Self::set_series`], at 10 for each replica.
    pub fn trigger(&self, name: &str) -> Value {
        prometheus_trigger(&self.url(name), "load")
    }

    pub fn requests(&self, name: &str) -> usize {
        self.requests.lock().unwrap().get(name).copied().unwrap_or(0)
    }

    /// Waits until `name` has been asked for `count` more times.
    #[track_caller]
    pub fn wait_requests(&self, name: &str, count: usize) {
        let before = self.requests(name);
        wait(&format!("{count} more requests for {name}"), || self.requests(name) >= before + count);
    }

    /// Starts a Prometheus that scrapes `metrics` every second, and returns it with its address.
    pub fn prometheus(&self) -> (Process, String) {
        let (dir, port) = (scratch_dir("prometheus"), free_port());
        let job = json!({"job_name": "source", "static_configs": [{"targets": [format!("127.0.0.1:{}", self.port)]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        std::fs::write(dir.join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new(tool("prometheus"));
        command.current_dir(dir).arg(format!("--web.listen-address=127.0.0.1:{port}"));
        (Process::start(command), format!("http://127.0.0.1:{port}"))
    }
}

pub fn prometheus_trigger(address: &str, query: &str) -> Value {
    json!({"type": "prometheus", "metadata": {"serverAddress": address, "query": query, "threshold": "10", "timeout": "1m"}})
}

async fn serve(State(source): State<Source>, url: Uri, headers: HeaderMap) -> (StatusCode, String) {
    let name = url.path().split('/').nth(1).unwrap_or_default();
    *source.requests.lock().unwrap().entry(name.into()).or_default() += 1;
    let answer = source.answers.lock().unwrap().get(name).cloned();
    match answer.and_then(|answer| answer(&headers)) {
        Some(answer) => answer,
        None => std::future::pending().await,
    }
}
