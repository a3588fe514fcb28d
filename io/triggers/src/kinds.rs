//! The kinds of trigger. To add one, write a file with a `define` function, and give it a line in [`KINDS`].

mod aws_cloudwatch;
mod aws_sqs;
mod azure_queue;
mod azure_servicebus;
mod cron;
mod external;
mod gcp_pubsub;
mod kafka;
mod kubernetes_workload;
mod metrics_api;
mod mysql;
mod nats_jetstream;
mod postgresql;
mod prometheus;
mod rabbitmq;
mod redis;
mod temporal;

use anyhow::Result;

use self::redis::Form;
use crate::settings::Settings;
use crate::source::Definition;

type Define = fn(&Settings) -> Result<Definition>;

/// The kinds that the replica engine measures itself.
pub const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// The kinds that give an external metric.
pub const KINDS: &[(&str, Define)] = &[
    ("apache-kafka", kafka::define_apache),
    ("aws-cloudwatch", aws_cloudwatch::define),
    ("aws-sqs-queue", aws_sqs::define),
    ("azure-queue", azure_queue::define),
    ("azure-servicebus", azure_servicebus::define),
    ("cron", cron::define),
    ("external", external::define),
    ("external-push", external::define),
    ("gcp-pubsub", gcp_pubsub::define),
    ("kafka", kafka::define),
    ("kubernetes-workload", kubernetes_workload::define),
    ("metrics-api", metrics_api::define),
    ("mysql", mysql::define),
    ("nats-jetstream", nats_jetstream::define),
    ("postgresql", postgresql::define),
    ("prometheus", prometheus::define),
    ("rabbitmq", rabbitmq::define),
    ("redis", |settings| redis::define_list(settings, Form::Single)),
    ("redis-cluster", |settings| redis::define_list(settings, Form::Cluster)),
    ("redis-cluster-streams", |settings| redis::define_stream(settings, Form::Cluster)),
    ("redis-sentinel", |settings| redis::define_list(settings, Form::Sentinel)),
    ("redis-sentinel-streams", |settings| redis::define_stream(settings, Form::Sentinel)),
    ("redis-streams", |settings| redis::define_stream(settings, Form::Single)),
    ("temporal", temporal::define),
];
