//! Triggers against servers on loopback that stand in for the real ones. tests/tests/triggers has the real servers.

mod clouds;
mod http;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use jiff::Timestamp;
use podfit_net::dial::Dialler;
use podfit_net::proxy::Proxies;
use serde_json::Value;

use crate::inputs::{Inputs, Owner, Pods};
use crate::network::{Network, WorkerIdentity};
use crate::reading::Reading;
use crate::trigger::Trigger;

pub fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

struct NoPods;

impl Pods for NoPods {
    fn count(&self, _: &str, _: &str, _: bool) -> Result<usize> {
        Ok(0)
    }
}

/// A network that reaches nothing but loopback.
fn network(identity: WorkerIdentity) -> Arc<Network> {
    let guard = |address: std::net::IpAddr| if address.is_loopback() { Ok(()) } else { Err("not loopback".into()) };
    Arc::new(Network::new(Dialler::new(guard, Proxies::default()), identity))
}

fn parameters(pairs: &[(&str, &str)]) -> Inputs {
    Inputs { parameters: map(pairs), ..Inputs::default() }
}

/// A trigger of the object `shop/web`.
fn trigger(network: &Arc<Network>, kind: &str, metadata: &Value, inputs: &Inputs) -> Result<Trigger, String> {
    let (namespace, name) = ("shop".into(), "web".into());
    let owner = Owner { namespace, name, polling_interval: Duration::from_secs(30), pods: Arc::new(NoPods) };
    let metadata = serde_json::from_value(metadata.clone()).unwrap();
    Trigger::new(network.clone(), owner, kind, &metadata, inputs).map_err(|error| format!("{error:#}"))
}

async fn reading(trigger: &Trigger) -> Result<Reading, String> {
    trigger.read("", Timestamp::now()).await.map_err(|error| format!("{error:#}"))
}

async fn read(kind: &str, metadata: Value, given: &[(&str, &str)]) -> Result<Reading, String> {
    reading(&trigger(&network(WorkerIdentity::default()), kind, &metadata, &parameters(given))?).await
}

/// Serves `router`, and returns its URL.
async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    address
}
