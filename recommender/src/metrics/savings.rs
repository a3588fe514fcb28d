//! What each VPA has saved, and what that cost. It is worked out at each scrape.

use std::fmt;

use podfit_api::{Amount, ByResource, Resource};
use podfit_cluster::Cache;
use podfit_savings::{Cost, Savings, savings};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::Gauge;

use super::gauges::VpaGauges;

type Figure = fn(&Savings) -> ByResource<Amount>;

const AMOUNTS: [(&str, &str, Figure); 2] = [
    ("podfit_savings_current", "The templates' requests less the pods' requests, in cores or bytes", Savings::saved),
    ("podfit_savings_possible", "The pods' requests less their targets, in cores or bytes", Savings::possible),
];

pub struct SavingsGauges {
    pub cache: Cache,
    /// A standby serves no VPA, so a sum over all replicas counts each VPA once.
    pub served: VpaGauges,
}

impl fmt::Debug for SavingsGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SavingsGauges")
    }
}

impl Collector for SavingsGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let keys = self.served.keys();
        let rows = keys.iter().filter_map(|key| {
            let world = self.cache.read();
            let namespace = world.space(&key.namespace);
            let labels = [("vpa_namespace", &*key.namespace), ("vpa_name", &*key.name)];
            Some((labels, savings(namespace, namespace.vpa(&key.name)?)))
        });
        let rows: Vec<_> = rows.collect();

        for (name, help, figure) in AMOUNTS {
            let mut family = encoder.encode_descriptor(name, help, None, Gauge)?;
            for (([namespace, vpa], savings), resource) in rows.iter().flat_map(|row| Resource::ALL.map(|r| (row, r))) {
                let labels = [*namespace, *vpa, ("resource", resource.name())];
                family.encode_family(&labels)?.encode_gauge(&(figure(savings)[resource].milli() as f64 / 1000.0))?;
            }
        }
        let help = "When podfit first changed a pod of the VPA";
        let mut family = encoder.encode_descriptor("podfit_savings_since_timestamp_seconds", help, None, Gauge)?;
        for (labels, since) in rows.iter().filter_map(|(labels, savings)| Some((labels, savings.since?))) {
            family.encode_family(labels)?.encode_gauge(&since.as_second())?;
        }
        let help = "The evictions, resizes, OOM kills and rollbacks since then";
        let mut family = encoder.encode_descriptor("podfit_savings_cost", help, None, Gauge)?;
        for ([namespace, vpa], savings) in &rows {
            let Cost { evictions, resizes, oom_kills, rollbacks } = savings.cost;
            let counts =
                [("eviction", evictions), ("resize", resizes), ("oom_kill", oom_kills), ("rollback", rollbacks)];
            for (kind, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                family.encode_family(&[*namespace, *vpa, ("kind", kind)])?.encode_gauge(&(count as f64))?;
            }
        }
        Ok(())
    }
}
