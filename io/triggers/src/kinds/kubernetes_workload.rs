//! The `kubernetes-workload` trigger: the number of pods in the object's namespace that match a selector.

use anyhow::Result;
use async_trait::async_trait;

use crate::context::Context;
use crate::reading::Reading;
use crate::settings::{SHORT_TIMEOUT, Settings};
use crate::source::{Definition, Source};

struct Count {
    selector: String,
    by_node: bool,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let selector = settings.get("podSelector").required()?.into();
    let count = Count { selector, by_node: settings.get("groupByNode").flag(false)? };
    Ok(Definition {
        metric: settings.metric(format!("workload-{}", settings.namespace), ["value", "activationValue"], None)?,
        server: String::new(),
        timeout: SHORT_TIMEOUT,
        source: Box::new(count),
    })
}

#[async_trait]
impl Source for Count {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        Ok(Reading::of(cx.owner.pods.count(&cx.owner.namespace, &self.selector, self.by_node)? as f64))
    }
}
