//! The `temporal` trigger: the backlog of a task queue. Tasks that are running do not count.

use anyhow::{Result, ensure};

use crate::protocols::endpoint::Endpoint;
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::Definition;

/// With their numbers in Temporal's API.
const QUEUE_TYPES: [(&str, i32); 3] = [("workflow", 1), ("activity", 2), ("nexus", 3)];

struct TaskQueue {
    endpoint: Endpoint,
    namespace: String,
    name: String,
    types: Vec<i32>,
    /// A worker deployment's name and build.
    version: Option<(String, String)>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let setting = |key| settings.find(key, &[Meta, Env]);
    let remedy = "use workerDeploymentName and workerDeploymentBuildId";
    setting("buildId").refuse(remedy)?;
    for key in ["selectAllActive", "selectUnversioned"] {
        ensure!(!settings.get(key).flag(false)?, "metadata.{key} is not supported; {remedy}");
    }
    let counts_running = settings.get("includeRunningWorkflowCount").flag(false)?;
    ensure!(!counts_running, "metadata.includeRunningWorkflowCount is not supported; raise cooldownPeriod instead");
    let listed = settings.get("queueTypes");
    let number = |name| Some(QUEUE_TYPES.iter().find(|(known, _)| *known == name)?.1);
    let types =
        listed.read("supported: workflow, activity, nexus", |_| listed.list(',').into_iter().map(number).collect())?;
    let mut types = types.unwrap_or_else(Vec::new);
    if types.is_empty() {
        types.extend(QUEUE_TYPES.map(|(_, number)| number));
    }
    types.sort_unstable();
    types.dedup();

    let (namespace, name) = (setting("namespace").text().unwrap_or("default"), setting("taskQueue").required()?);
    let mut suffix = format!("temporal-{namespace}-{name}");
    let version = match (setting("workerDeploymentName").owned(), setting("workerDeploymentBuildId").owned()) {
        (None, None) => None,
        (Some(deployment), Some(build)) => {
            suffix.push_str(&format!("-{deployment}-{build}"));
            Some((deployment, build))
        }
        _ => return Err(settings.missing("workerDeploymentName and workerDeploymentBuildId go together")),
    };
    let key = settings.find("apiKey", &[Auth, Env]).text();
    let wants_tls = settings.get("enableTLS").flag(true)? && key.is_some();
    let mut endpoint = Endpoint::new(setting("endpoint"), settings.tls()?, wants_tls)?;
    endpoint.tls_name = settings.get("tlsServerName").owned();
    endpoint.headers.push(("temporal-namespace", namespace.into()));
    endpoint.headers.extend(key.map(|key| ("authorization", format!("Bearer {key}"))));
    Ok(Definition {
        metric: settings.metric(suffix, ["targetQueueSize", "activationTargetQueueSize"], Some(5.0))?,
        server: endpoint.address.to_string(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(TaskQueue { endpoint, namespace: namespace.into(), name: name.into(), types, version }),
    })
}

#[cfg(not(feature = "grpc"))]
impl crate::source::Source for TaskQueue {}

#[cfg(feature = "grpc")]
mod client {
    use anyhow::{Context as _, Result, ensure};
    use async_trait::async_trait;
    use prost::Message;

    use super::TaskQueue;
    use crate::context::Context;
    use crate::protocols::grpc;
    use crate::reading::Reading;
    use crate::source::Source;

    const DESCRIBE_QUEUE: &str = "/temporal.api.workflowservice.v1.WorkflowService/DescribeTaskQueue";
    const DESCRIBE_VERSION: &str = "/temporal.api.workflowservice.v1.WorkflowService/DescribeWorkerDeploymentVersion";
    const NORMAL_QUEUE: i32 = 1;

    #[derive(Clone, Message)]
    struct DescribeQueue {
        #[prost(string, tag = "1")]
        namespace: String,
        #[prost(message, optional, tag = "2")]
        queue: Option<QueueName>,
        #[prost(int32, tag = "3")]
        queue_type: i32,
        #[prost(bool, tag = "8")]
        report_stats: bool,
    }

    #[derive(Clone, Message)]
    struct QueueName {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(int32, tag = "2")]
        kind: i32,
    }

    #[derive(Message)]
    struct QueueDescription {
        #[prost(message, optional, tag = "5")]
        stats: Option<Stats>,
    }

    #[derive(Message)]
    struct Stats {
        #[prost(int64, tag = "1")]
        backlog: i64,
    }

    #[derive(Clone, Message)]
    struct DescribeVersion {
        #[prost(string, tag = "1")]
        namespace: String,
        #[prost(message, optional, tag = "3")]
        version: Option<Version>,
        #[prost(bool, tag = "4")]
        report_stats: bool,
    }

    #[derive(Clone, Message)]
    struct Version {
        #[prost(string, tag = "1")]
        build: String,
        #[prost(string, tag = "2")]
        deployment: String,
    }

    #[derive(Message)]
    struct VersionDescription {
        #[prost(message, repeated, tag = "2")]
        queues: Vec<VersionQueue>,
    }

    #[derive(Message)]
    struct VersionQueue {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(int32, tag = "2")]
        queue_type: i32,
        #[prost(message, optional, tag = "3")]
        stats: Option<Stats>,
    }

    #[async_trait]
    impl Source for TaskQueue {
        async fn read(&self, cx: &Context) -> Result<Reading> {
            let mut all = Vec::new();
            if let Some((deployment, build)) = self.version.clone() {
                let version = Some(Version { build, deployment });
                let question = DescribeVersion { namespace: self.namespace.clone(), version, report_stats: true };
                let VersionDescription { mut queues } =
                    grpc::call(cx, &self.endpoint, DESCRIBE_VERSION, question).await?;
                queues.retain(|queue| queue.name == self.name);
                ensure!(!queues.is_empty(), "no worker of this version has polled the task queue {:?}", self.name);
                all.extend(
                    queues.into_iter().filter(|queue| self.types.contains(&queue.queue_type)).map(|queue| queue.stats),
                );
            } else {
                for &queue_type in &self.types {
                    let queue = Some(QueueName { name: self.name.clone(), kind: NORMAL_QUEUE });
                    let question =
                        DescribeQueue { namespace: self.namespace.clone(), queue, queue_type, report_stats: true };
                    let QueueDescription { stats } = grpc::call(cx, &self.endpoint, DESCRIBE_QUEUE, question).await?;
                    all.push(stats);
                }
            }
            let backlog: Option<f64> = all.into_iter().map(|stats| Some(stats?.backlog as f64)).sum();
            backlog.map(Reading::of).context("the server reports no statistics for task queues; upgrade it")
        }
    }
}
