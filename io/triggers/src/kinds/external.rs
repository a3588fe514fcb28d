//! The `external` and `external-push` triggers: any gRPC server that has KEDA's `ExternalScaler` service.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::protocols::endpoint::Endpoint;
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::Definition;

struct Scaler {
    endpoint: Endpoint,
    metadata: BTreeMap<String, String>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let tls = settings.tls_from(["caCert", "tlsClientCert", "tlsClientKey"])?;
    let endpoint = Endpoint::new(settings.get("scalerAddress"), tls, settings.get("enableTLS").flag(false)?)?;
    Ok(Definition {
        metric: None,
        server: endpoint.address.to_string(),
        // All the metadata is the server's, so a `timeout` in it may mean something else.
        timeout: LONG_TIMEOUT,
        source: Box::new(Scaler { endpoint, metadata: settings.everything() }),
    })
}

#[cfg(not(feature = "grpc"))]
impl crate::source::Source for Scaler {}

#[cfg(feature = "grpc")]
mod client {
    use anyhow::ensure;
    use async_trait::async_trait;
    use prost::Message;

    use super::{BTreeMap, Result, Scaler};
    use crate::context::Context;
    use crate::protocols::grpc;
    use crate::reading::{Metric, Reading};
    use crate::source::Source;

    const IS_ACTIVE: &str = "/externalscaler.ExternalScaler/IsActive";
    const STREAM_IS_ACTIVE: &str = "/externalscaler.ExternalScaler/StreamIsActive";
    const GET_METRIC_SPEC: &str = "/externalscaler.ExternalScaler/GetMetricSpec";
    const GET_METRICS: &str = "/externalscaler.ExternalScaler/GetMetrics";

    const MOST_METRICS: usize = 16;
    const LONGEST_NAME: usize = 200;

    #[derive(Clone, Message)]
    struct ScaledObjectRef {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(string, tag = "2")]
        namespace: String,
        #[prost(btree_map = "string, string", tag = "3")]
        metadata: BTreeMap<String, String>,
    }

    #[derive(Clone, Message)]
    struct GetMetricsRequest {
        #[prost(message, optional, tag = "1")]
        object: Option<ScaledObjectRef>,
        #[prost(string, tag = "2")]
        metric: String,
    }

    #[derive(Message)]
    struct IsActiveResponse {
        #[prost(bool, tag = "1")]
        is_active: bool,
    }

    /// `GetMetricSpecResponse` and `GetMetricsResponse` have the same fields.
    #[derive(Message)]
    struct Figures {
        #[prost(message, repeated, tag = "1")]
        figures: Vec<Figure>,
    }

    #[derive(Message)]
    struct Figure {
        #[prost(string, tag = "1")]
        metric: String,
        #[prost(int64, tag = "2")]
        whole: i64,
        #[prost(double, tag = "3")]
        float: f64,
    }

    impl Figure {
        fn value(&self) -> f64 {
            if self.float > 0.0 { self.float } else { self.whole as f64 }
        }
    }

    impl Scaler {
        fn object(&self, cx: &Context) -> ScaledObjectRef {
            let (name, namespace) = (cx.owner.name.clone(), cx.owner.namespace.clone());
            ScaledObjectRef { name, namespace, metadata: self.metadata.clone() }
        }
    }

    #[async_trait]
    impl Source for Scaler {
        async fn metrics(&self, cx: &Context) -> Result<Vec<Metric>> {
            let Figures { figures } = grpc::call(cx, &self.endpoint, GET_METRIC_SPEC, self.object(cx)).await?;
            ensure!((1..=MOST_METRICS).contains(&figures.len()), "the scaler must name 1 to {MOST_METRICS} metrics");
            let metric = |figure: Figure| {
                ensure!(
                    figure.metric.len() <= LONGEST_NAME,
                    "the scaler's name for a metric is over {LONGEST_NAME} bytes"
                );
                let target = figure.value();
                ensure!(target.is_finite() && target >= 0.001, "the scaler gave no target for {:?}", figure.metric);
                Ok(Metric { suffix: figure.metric, target: Some(target), activation: 0.0 })
            };
            figures.into_iter().map(metric).collect()
        }

        async fn read(&self, cx: &Context) -> Result<Reading> {
            let question = GetMetricsRequest { object: Some(self.object(cx)), metric: cx.metric.into() };
            let Figures { figures } = grpc::call(cx, &self.endpoint, GET_METRICS, question).await?;
            let value: f64 = figures.iter().map(Figure::value).sum();
            ensure!(!figures.is_empty() && value.is_finite(), "the scaler gave no value for {:?}", cx.metric);
            let IsActiveResponse { is_active } = grpc::call(cx, &self.endpoint, IS_ACTIVE, self.object(cx)).await?;
            Ok(Reading { active: Some(is_active), ..Reading::of(value) })
        }

        async fn listen(&self, cx: &Context, on_active: &(dyn Fn() + Sync)) -> Result<()> {
            let mut stream = grpc::stream(cx, &self.endpoint, STREAM_IS_ACTIVE, self.object(cx)).await?;
            while let Some(IsActiveResponse { is_active }) =
                stream.message().await.map_err(|status| grpc::explain(STREAM_IS_ACTIVE, &status))?
            {
                if is_active {
                    on_active();
                }
                // A server that floods the stream must not keep this thread to itself.
                tokio::task::consume_budget().await;
            }
            Ok(())
        }
    }
}
