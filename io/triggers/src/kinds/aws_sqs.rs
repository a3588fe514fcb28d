//! The `aws-sqs-queue` trigger: the approximate number of messages in a queue.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use podfit_net::url::Url;
use serde_json::{Value, json};

use crate::context::Context;
use crate::identity::aws::Account;
use crate::reading::Reading;
use crate::settings::Place::{Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings, number};
use crate::source::{Definition, Source};

struct Queue {
    account: Account,
    endpoint: Url,
    url: String,
    attributes: Vec<&'static str>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let mut attributes = vec!["ApproximateNumberOfMessages"];
    if settings.get("scaleOnInFlight").flag(true)? {
        attributes.push("ApproximateNumberOfMessagesNotVisible");
    }
    if settings.get("scaleOnDelayed").flag(false)? {
        attributes.push("ApproximateNumberOfMessagesDelayed");
    }
    let url = settings.find("queueURL", &[Meta, Env]).required()?;
    let name = url.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let metric = settings.metric(format!("aws-sqs-{name}"), ["queueLength", "activationQueueLength"], Some(5.0))?;
    let account = Account::of(settings)?;
    let endpoint = account.endpoint(settings, "sqs")?;
    Ok(Definition {
        metric,
        server: endpoint.address().to_string(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Queue { account, endpoint, url: url.into(), attributes }),
    })
}

#[async_trait]
impl Source for Queue {
    #[cfg(feature = "aws")]
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let arguments = json!({"QueueUrl": self.url, "AttributeNames": self.attributes});
        let reply: Value =
            self.account.call(cx, ("sqs", "AmazonSQS.GetQueueAttributes"), &self.endpoint, &arguments).await?;
        let count = |name: &&str| {
            let count = reply["Attributes"][name].as_str().and_then(|text| number(text).ok());
            count.with_context(|| format!("the reply has no {name}"))
        };
        self.attributes.iter().map(count).sum::<Result<f64>>().map(Reading::of)
    }
}
