//! The `cpu` and `memory` triggers, which are the HPA's own resource metrics under another spelling.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::autoscaling::v2::{
    ContainerResourceMetricSource, MetricSpec, MetricTarget, ResourceMetricSource,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::Metadata;
use crate::quantity;

pub(super) fn metric(resource: &str, metric_type: Option<&str>, metadata: &Metadata) -> Result<MetricSpec> {
    ensure!(metadata.text("type").is_none(), "metadata.type is no longer read; set metricType on the trigger");
    let value = metadata.required("value")?;
    let mut target = MetricTarget { type_: metric_type.unwrap_or_default().to_owned(), ..Default::default() };
    match metric_type {
        Some("Utilization") => {
            let percent = value.parse().ok().filter(|percent| *percent > 0);
            let percent =
                percent.with_context(|| format!("metadata.value is {value:?}; write a whole percent, like 60"))?;
            target.average_utilization = Some(percent);
        }
        Some("AverageValue") => {
            ensure!(quantity::parse(value).context("metadata.value")? > 0, "metadata.value must be above 0");
            target.average_value = Some(Quantity(value.to_owned()));
        }
        _ => bail!("set metricType to Utilization or AverageValue"),
    }
    let name = resource.to_owned();
    Ok(match metadata.text("containerName") {
        Some(container) => MetricSpec {
            type_: "ContainerResource".into(),
            container_resource: Some(ContainerResourceMetricSource { container: container.into(), name, target }),
            ..Default::default()
        },
        None => MetricSpec {
            type_: "Resource".into(),
            resource: Some(ResourceMetricSource { name, target }),
            ..Default::default()
        },
    })
}
