//! A Kubernetes cluster to test against: a real control plane on loopback, and simulated nodes.
//!
//! Tests are plain `#[test]` functions over JSON values, and every helper panics with what went wrong. The testbed
//! shares no code with podfit, so a fault in podfit's types cannot hide itself.
//!
//! ```ignore
//! let ns = Namespace::new("steady");
//! ns.script("web").usage("500m", "1Gi");
//! ns.deploy("web", 2, "100m", "200Mi/2Gi");
//! ns.vpa("web", "Off");
//! let _recommender = ns.start("recommender", &[]);
//! wait("a recommendation", || ns.get("vpa", "web").target("app", "cpu") == Some(587));
//! ```
//!
//! Most tests take a [`Namespace`] in a cluster that they share. One that needs other controllers, its own webhook or
//! an outage starts a [`Cluster`] of its own, which costs about ten CPU-seconds.

mod aggregation;
mod api;
mod audit;
mod cluster;
mod component;
mod fleet;
pub mod grpc;
mod kubelet;
mod manifest;
mod namespace;
mod node;
mod object;
mod pki;
mod process;
pub mod prometheus;
pub mod protobuf;
mod proxy;
mod servers;
mod wait;

use std::path::Path;
use std::sync::LazyLock;

pub use api::{Api, ApiError};
pub use audit::Call;
pub use cluster::{Cluster, Options};
pub use component::{Component, binary, http_get};
pub use fleet::{Fleet, NodeSize};
pub use kubelet::RealNode;
pub use manifest::{container, deployment, merge, render_chart, sibling, vpa, yaml};
pub use namespace::Namespace;
pub use node::{MetricsFault, Resizes, Script};
pub use object::{GI, MI, Object, quantity};
pub use pki::{Authority, Identity};
pub use process::{Process, free_port, run, scratch_dir, tool};
pub use proxy::{Proxy, Treatment};
pub use serde_json::{Value, json};
pub use servers::{RabbitMq, python, start_server, wait_port};
pub use wait::{holds, seconds, wait, wait_eq, wait_up_to};

/// The runtime behind the blocking helpers. Tests may spawn their own servers on it.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("a tokio runtime"));
    &RUNTIME
}

/// Serves plain HTTP/1 and HTTP/2 on a loopback port, and returns `127.0.0.1:PORT`.
pub fn serve(router: axum::Router) -> String {
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a loopback port");
    let address = listener.local_addr().expect("a bound address").to_string();
    runtime().spawn(axum::serve(listener, router).into_future());
    address
}

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are in a workspace")
}

/// Locks a mutex whether or not another test panicked while holding it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
