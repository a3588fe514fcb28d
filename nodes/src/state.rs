//! The ConfigMaps that podfit-nodes writes: its memory and report, its offer to the updater, and the status.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use kube::Client;
use podfit_api::duration::{after, elapsed};
use podfit_api::need::{OFFER_CONFIG_MAP, OFFER_KEY, Offer, OfferedGroup};
use podfit_cluster::Runtime;
use podfit_node_groups::report::{MEMORY_KEY, NodeState, REPORT_KEY, STATE_CONFIG_MAP};
use podfit_node_groups::{Memory, Report};
use serde_json::{Value, json};

use crate::flags::Flags;
use crate::objects::{call, explain, get, update};
use crate::status::Status;

/// A ConfigMap holds 1 MiB, and the memory must always fit.
const LARGEST_REPORT: usize = 600 << 10;

/// What has been written in this term, so that only changes are written again.
pub struct State<'a> {
    flags: &'a Flags,
    client: &'a Client,
    /// podfit's own namespace.
    namespace: &'a str,
    memory: Memory,
    report: Option<Report>,
    offer: Offer,
    status: Status,
    status_written: Option<Timestamp>,
}

impl<'a> State<'a> {
    /// A dry run starts from nothing, and never stores anything.
    pub async fn load(flags: &'a Flags, runtime: &'a Runtime) -> anyhow::Result<(Self, Memory)> {
        let (client, namespace) = (&runtime.urgent, runtime.namespace.as_deref().unwrap_or(&flags.namespace));
        let stored = get(client, &path(namespace, STATE_CONFIG_MAP)).await.map_err(explain);
        let stored = stored.with_context(|| format!("cannot read the ConfigMap {namespace}/{STATE_CONFIG_MAP}"))?;
        let stored = stored.filter(|_| !flags.dry_run).unwrap_or_default();
        let memory: Memory = serde_json::from_str(stored["data"][MEMORY_KEY].as_str().unwrap_or("{}")).with_context(|| {
            format!("the ConfigMap {namespace}/{STATE_CONFIG_MAP} cannot be read; run the release that wrote it, or delete it")
        })?;
        let (offer, status) = Default::default();
        Ok((
            Self {
                flags,
                client,
                namespace,
                memory: memory.clone(),
                report: None,
                offer,
                status,
                status_written: None,
            },
            memory,
        ))
    }

    pub async fn remember(&mut self, memory: &Memory) -> anyhow::Result<()> {
        if *memory != self.memory {
            self.put(self.namespace, STATE_CONFIG_MAP, json!({ "data": { MEMORY_KEY: json!(memory).to_string() } }))
                .await?;
            self.memory = memory.clone();
        }
        Ok(())
    }

    pub async fn offer(&mut self, groups: Vec<OfferedGroup>, now: Timestamp) -> anyhow::Result<()> {
        if groups != self.offer.groups || elapsed(now, self.offer.until) < Offer::LIFETIME - Duration::from_secs(600) {
            let offer = Offer { until: after(now, Offer::LIFETIME), groups };
            self.put(self.namespace, OFFER_CONFIG_MAP, json!({ "data": { OFFER_KEY: json!(offer).to_string() } }))
                .await?;
            self.offer = offer;
        }
        Ok(())
    }

    pub async fn report(&mut self, report: Report) -> anyhow::Result<()> {
        if self.report.as_ref() == Some(&report) {
            return Ok(());
        }
        let mut text = json!(report).to_string();
        if text.len() > LARGEST_REPORT {
            let mut shorter = report.clone();
            shorter.groups.iter_mut().for_each(|group| group.nodes.retain(|_, node| node.state != NodeState::Stays));
            text = json!(shorter).to_string();
        }
        self.put(self.namespace, STATE_CONFIG_MAP, json!({ "data": { REPORT_KEY: text } })).await?;
        self.report = Some(report);
        Ok(())
    }

    /// The last report, with why nothing is scaled now.
    pub async fn report_halt(&mut self, why: String) -> anyhow::Result<()> {
        self.report(Report { halted: Some(why), ..self.report.clone().unwrap_or_default() }).await
    }

    pub async fn status(&mut self, report: &Report, now: Timestamp) -> anyhow::Result<()> {
        let Flags { namespace, status_config_map_name, write_status_configmap, scan_interval, .. } = self.flags;
        if *write_status_configmap && self.status_written.is_none_or(|at| elapsed(at, now) >= *scan_interval * 9 / 10) {
            let content = self.status.render(report, now)?;
            self.put(namespace, status_config_map_name, content).await?;
            self.status_written = Some(now);
        }
        Ok(())
    }

    /// Sets the keys of `content`'s data and annotations, and creates the ConfigMap if need be.
    async fn put(&self, namespace: &str, name: &str, mut content: Value) -> anyhow::Result<()> {
        if self.flags.dry_run {
            return Ok(());
        }
        let edit = |object: &mut Value| {
            for (key, value) in content["data"].as_object().into_iter().flatten() {
                object["data"][key] = value.clone();
            }
            for (key, value) in content["metadata"]["annotations"].as_object().into_iter().flatten() {
                object["metadata"]["annotations"][key] = value.clone();
            }
        };
        let mut written = update(self.client, &path(namespace, name), edit).await;
        if let Ok(false) = written {
            content["metadata"]["name"] = name.into();
            written = call(self.client, "POST", &format!("/api/v1/namespaces/{namespace}/configmaps"), &content)
                .await
                .map(|_| true);
        }
        written.map(drop).map_err(explain).with_context(|| format!("cannot write the ConfigMap {namespace}/{name}"))
    }
}

fn path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}
