//! A trigger of any kind: checked from its spec alone, and then run with its inputs.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures::FutureExt;
use jiff::Timestamp;

use crate::context::Context;
use crate::inputs::{Inputs, Owner};
use crate::kinds::{KINDS, RESOURCES};
use crate::network::{Held, Network};
use crate::reading::{Metric, Reading};
use crate::settings::{FROM_ENV, Pending, Settings};
use crate::source::{Definition, Span};

const HISTORY_TIMEOUT: Duration = Duration::from_secs(30);

/// A server chooses part of a message, and a status has to hold it.
const LONGEST_MESSAGE: usize = 600;

/// A setting holds a credential if its name has one of these in it.
const SECRET_WORDS: [&str; 7] = ["password", "secret", "token", "apikey", "authvalue", "connection", "credentials"];

/// What a trigger's spec says by itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    /// `None` if its metric depends on its inputs or on its server.
    pub metric: Option<Metric>,
    /// The metadata keys that have no effect, as far as is known.
    pub ignored: Vec<String>,
    /// Whether its server can say at any time that it is active.
    pub pushes: bool,
    /// Whether its server names its metrics, and so may change them.
    pub has_remote_metrics: bool,
}

impl Outline {
    /// Checks all that can be checked without I/O.
    pub fn of(kind: &str, metadata: &BTreeMap<String, String>, has_authentication: bool) -> Result<Self> {
        let settings = Settings::unresolved(metadata, has_authentication);
        match define(kind, &settings) {
            Ok(Definition { metric, .. }) => Ok(Self {
                has_remote_metrics: metric.is_none(),
                metric,
                ignored: settings.unread(),
                pushes: kind == "external-push",
            }),
            Err(error) if error.is::<Pending>() => Ok(Self::default()),
            Err(error) => Err(error),
        }
    }
}

/// Whether podfit could serve a trigger, as far as its spec shows: the metadata keys that it would ignore, or why not.
/// `cpu` and `memory` pass by name, since the replica engine reads them.
pub fn check(kind: &str, metadata: &BTreeMap<String, String>, has_authentication: bool) -> Result<Vec<String>, String> {
    if RESOURCES.contains(&kind) {
        return Ok(Vec::new());
    }
    Outline::of(kind, metadata, has_authentication).map(|outline| outline.ignored).map_err(|error| format!("{error:#}"))
}

fn define(kind: &str, settings: &Settings) -> Result<Definition> {
    let (_, define) = KINDS.iter().find(|(known, _)| *known == kind).with_context(|| {
        let supported: Vec<_> = RESOURCES.into_iter().chain(KINDS.iter().map(|(known, _)| *known)).collect();
        format!("this type is not supported; supported: {}", supported.join(", "))
    })?;
    catch_unwind(AssertUnwindSafe(|| define(settings))).map_err(|_| anyhow!("podfit failed on its settings"))?
}

/// A trigger that can be read. It connects at the first read, and dropping it closes what no other trigger uses.
pub struct Trigger {
    network: Arc<Network>,
    owner: Owner,
    definition: Definition,
    ignored: Vec<String>,
    secrets: Vec<String>,
    held: Held,
}

impl Trigger {
    /// Defines a trigger, without any I/O.
    pub fn new(
        network: Arc<Network>,
        owner: Owner,
        kind: &str,
        metadata: &BTreeMap<String, String>,
        inputs: &Inputs,
    ) -> Result<Self> {
        let settings = Settings::resolved(&owner.namespace, metadata, inputs);
        let definition = define(kind, &settings)?;
        let (ignored, secrets) = (settings.unread(), secrets(metadata, inputs));
        Ok(Self { network, owner, definition, ignored, secrets, held: Held::default() })
    }

    /// The server that it asks, if any.
    pub fn server(&self) -> &str {
        &self.definition.server
    }

    /// The metadata keys that have no effect.
    pub fn ignored(&self) -> &[String] {
        &self.ignored
    }

    /// Its metrics: at least one. Only an external scaler is asked for them.
    pub async fn metrics(&self) -> Result<Vec<Metric>> {
        if let Some(metric) = &self.definition.metric {
            return Ok(vec![metric.clone()]);
        }
        let cx = self.context("", Timestamp::now());
        self.bounded(cx.timeout, self.definition.source.metrics(&cx)).await
    }

    /// Reads the metric that has the suffix `metric`.
    pub async fn read(&self, metric: &str, now: Timestamp) -> Result<Reading> {
        let cx = self.context(metric, now);
        let reading = self.bounded(cx.timeout, self.definition.source.read(&cx)).await?;
        Ok(Reading { warning: reading.warning.map(|warning| self.publishable(warning)), ..reading })
    }

    /// Its finite values every `step` seconds from `start` to `end`, or `None` if its kind keeps no history.
    pub async fn history(&self, start: i64, end: i64, step: i64) -> Result<Option<Vec<(i64, f64)>>> {
        let cx = Context { timeout: HISTORY_TIMEOUT, ..self.context("", Timestamp::now()) };
        self.bounded(cx.timeout, self.definition.source.history(&cx, Span { start, end, step })).await
    }

    /// Calls `on_active` whenever its server says that it is active. It returns when that stream ends or breaks.
    pub async fn listen(&self, on_active: &(dyn Fn() + Sync)) -> Result<()> {
        let cx = self.context("", Timestamp::now());
        self.bounded(Duration::MAX, self.definition.source.listen(&cx, on_active)).await
    }

    fn context<'a>(&'a self, metric: &'a str, now: Timestamp) -> Context<'a> {
        let timeout = self.definition.timeout;
        Context { network: &self.network, held: &self.held, owner: &self.owner, metric, now, timeout }
    }

    async fn bounded<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let message = match tokio::time::timeout(limit, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(Ok(value))) => return Ok(value),
            Ok(Ok(Err(error))) => format!("{error:#}"),
            Ok(Err(_)) => format!("podfit failed on the answer from {}", self.server()),
            Err(_) => format!("{}: no complete answer within {limit:?}", self.server()),
        };
        Err(anyhow!(self.publishable(message)))
    }

    /// No message is built from a credential, but a server may repeat one in its own.
    fn publishable(&self, message: String) -> String {
        let message = self.secrets.iter().fold(message, |message, secret| message.replace(secret, "***"));
        message.chars().take(LONGEST_MESSAGE).collect()
    }
}

/// The values to hide in messages. Hiding a very short one would garble them, and so give it away.
fn secrets(metadata: &BTreeMap<String, String>, inputs: &Inputs) -> Vec<String> {
    let from_metadata = metadata.iter().filter_map(|(key, value)| {
        let value = if key.ends_with(FROM_ENV) { inputs.environment.get(value.trim())? } else { value };
        Some((key, value))
    });
    let is_secret = |key: &str| SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word));
    let values = from_metadata.chain(&inputs.parameters).filter(|(key, _)| is_secret(key));
    values.map(|(_, value)| value.trim().to_owned()).filter(|value| value.len() >= 4).collect()
}
