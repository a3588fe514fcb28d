//! The API client. All of podfit's manners toward the API server are here: the rate limit, the bounds on a reply's time
//! and size, retries, and giving up connections that have gone silent.

mod pace;
mod retry;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use http::{Request, Response, request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use podfit_api::duration::readable;
use tokio::time::Instant;
use tower::BoxError;

use self::pace::Pace;
use crate::flags::Common;

/// The bounds on one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// For each attempt, up to the reply's last byte. For a watch, up to its first. A `Retry-After` that is longer than
    /// this is cut to it.
    pub time: Duration,
    /// The size of the reply. It does not apply to a watch.
    pub bytes: usize,
    /// How often the call is made again when the server asks for that, or when a read's connection breaks.
    pub retries: u32,
}

impl Limits {
    /// What a call has if it names no others. client-go also makes 10 retries.
    pub const DEFAULT: Self = Self { time: Duration::from_secs(30), bytes: usize::MAX, retries: 10 };

    /// Gives a request these limits.
    pub fn on<B>(self, mut request: Request<B>) -> Request<B> {
        request.extensions_mut().insert(self);
        request
    }
}

/// A reply passed one of its [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exceeded {
    #[error("the API server did not answer within {}", readable(*.0))]
    Time(Duration),
    #[error("the reply is larger than the limit of {} MiB", .0 >> 20)]
    Size(usize),
}

impl Exceeded {
    /// The limit that made this call fail, if one did.
    pub fn in_error(error: &kube::Error) -> Option<Self> {
        anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref().copied())
    }
}

/// A client with no rate limit, and with these limits for each call that names no others.
pub fn new(config: Config, limits: Limits) -> kube::Result<Client> {
    Ok(Caller { pool: Pool::new(config)?, pace: None, limits }.into_client())
}

/// A client within `--kube-api-qps`, and one that is not held to it.
pub(crate) async fn connect(flags: &Common) -> anyhow::Result<(Client, Client)> {
    let config = if flags.kubeconfig.as_os_str().is_empty() {
        Config::incluster().context("this is not a pod; pass --kubeconfig")?
    } else {
        let context = || format!("cannot use the kubeconfig {}", flags.kubeconfig.display());
        let file = Kubeconfig::read_from(&flags.kubeconfig).with_context(context)?;
        Config::from_custom_kubeconfig(file, &Default::default()).await.with_context(context)?
    };
    let pool = Pool::new(config).context("cannot set up the API client")?;
    let client = |pace| Caller { pool: pool.clone(), pace, limits: Limits::DEFAULT }.into_client();
    Ok((client(Pace::new(flags.kube_api_qps, flags.kube_api_burst)), client(None)))
}

/// The same client, whose calls all have these limits.
pub(crate) fn with_limits(client: Client, limits: Limits) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let client = client.clone();
        async move { client.send(limits.on(request)).await }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// The connections to the API server. Each carries one call at a time, so a call that hangs delays no other.
struct Pool {
    config: Config,
    current: Mutex<Arc<Client>>,
}

impl Pool {
    fn new(mut config: Config) -> kube::Result<Arc<Self>> {
        // A PDB refuses an eviction with a 429, which the library would retry for minutes.
        config.default_retry = false;
        let current = Mutex::new(Arc::new(Client::try_from(config.clone())?));
        Ok(Arc::new(Self { config, current }))
    }

    fn current(&self) -> MutexGuard<'_, Arc<Client>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stops using the idle connections that are as old as one that went silent. They may be dead too, and each would cost
    /// a call its whole time limit. Calls that are under way go on.
    fn replace(&self, silent: &Arc<Client>) {
        let mut current = self.current();
        if Arc::ptr_eq(&current, silent)
            && let Ok(fresh) = Client::try_from(self.config.clone())
        {
            *current = Arc::new(fresh);
        }
    }
}

struct Caller {
    pool: Arc<Pool>,
    pace: Option<Pace>,
    limits: Limits,
}

impl Caller {
    fn into_client(self) -> Client {
        let namespace = self.pool.config.default_namespace.clone();
        let caller = Arc::new(self);
        let call = move |request| {
            let caller = caller.clone();
            async move { caller.call(request).await }
        };
        Client::new(tower::service_fn(call), namespace)
    }

    async fn call(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let limits = head.extensions.get().copied().unwrap_or(self.limits);
        let mut retries = 0;
        loop {
            let (wait, outcome) = match self.attempt(head.clone(), body.clone().into(), limits).await {
                Ok(reply) => {
                    let (reply, body) = reply.into_parts();
                    (retry::after_reply(&head, &reply), Ok(Response::from_parts(reply, body)))
                }
                Err(error) => (retry::after_error(&head, &*error), Err(error)),
            };
            match wait {
                Some(wait) if retries < limits.retries => tokio::time::sleep(wait.min(limits.time)).await,
                _ => return outcome,
            }
            retries += 1;
        }
    }

    async fn attempt(&self, head: request::Parts, body: Body, limits: Limits) -> Result<Response<Body>, BoxError> {
        let is_watch = head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        if let Some(pace) = &self.pace
            && !is_watch
        {
            tokio::time::sleep_until(pace.reserve(Instant::now())).await;
        }
        let client = self.pool.current().clone();
        let exchange = async {
            let reply = client.send(Request::from_parts(head, body)).await?;
            if is_watch && reply.status().is_success() {
                return Ok(reply);
            }
            let (head, body) = reply.into_parts();
            match Limited::new(body, limits.bytes).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes().into())),
                Err(error) if error.is::<LengthLimitError>() => Err(Exceeded::Size(limits.bytes).into()),
                Err(error) => Err(error),
            }
        };
        tokio::time::timeout(limits.time, exchange).await.unwrap_or_else(|_| {
            self.pool.replace(&client);
            Err(Exceeded::Time(limits.time).into())
        })
    }
}

/// The minor version of Kubernetes 1.x. Providers add to it, as in `33+`. A version that cannot be read counts as the
/// oldest that can resize pods, which has the strictest rules.
pub async fn kubernetes_minor(client: &Client) -> kube::Result<u32> {
    Ok(client.apiserver_version().await?.minor.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(33))
}
