//! CPU throttling, from cAdvisor's counters in Prometheus. A container can be throttled much of the time while its average
//! use stays well below its limit.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use podfit_net::http::{Client, Headers, Limits, Tls};
use podfit_net::prometheus::{Prometheus, quote};

const LIMITS: Limits = Limits { time: Duration::from_secs(4), bytes: 4 << 20 };

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "CPU throttling")]
pub struct PrometheusFlags {
    /// A Prometheus that has cAdvisor's metrics. Throttling at a lowered CPU limit then counts as harm
    #[arg(long, value_name = "URL")]
    prometheus_address: Option<String>,
    /// A file with a bearer token for it, which is read again for each query
    #[arg(long, value_name = "FILE")]
    prometheus_bearer_token_file: Option<PathBuf>,
}

pub struct Throttling {
    client: Client,
    address: String,
    token_file: Option<PathBuf>,
}

impl Throttling {
    pub fn new(flags: &PrometheusFlags) -> anyhow::Result<Option<Self>> {
        let Some(address) = flags.prometheus_address.clone().filter(|address| !address.is_empty()) else {
            return Ok(None);
        };
        let client = Client::new(&Tls::default()).context("--prometheus-address")?;
        Ok(Some(Self { client, address, token_file: flags.prometheus_bearer_token_file.clone() }))
    }

    /// The share of scheduling periods in which each container was lately throttled, by pod and container name.
    pub async fn read(&self, namespace: &str) -> anyhow::Result<HashMap<(String, String), f64>> {
        let mut headers = Headers::default();
        if let Some(file) = &self.token_file {
            let token =
                tokio::fs::read_to_string(file).await.with_context(|| format!("cannot read {}", file.display()))?;
            headers = headers.bearer(token.trim())?;
        }
        let rate = |counter| {
            format!(r#"sum by (pod, container) (rate({counter}{{namespace={}, container!=""}}[2m]))"#, quote(namespace))
        };
        let query = format!(
            "{} / {} > 0",
            rate("container_cpu_cfs_throttled_periods_total"),
            rate("container_cpu_cfs_periods_total")
        );
        let prometheus =
            Prometheus { client: self.client.clone(), address: self.address.clone(), headers, limits: LIMITS };
        let shares = prometheus.query(&query, &[]).await?.into_iter().filter_map(|mut series| {
            Some(((series.labels.remove("pod")?, series.labels.remove("container")?), series.points.last()?.1))
        });
        Ok(shares.collect())
    }
}
