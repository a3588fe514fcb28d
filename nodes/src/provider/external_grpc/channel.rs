//! Calls to the provider, over HTTP/2 with mutual TLS or with none.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use podfit_api::duration;
use podfit_net::tls::{Checks, Tls};
use prost::Message;
use serde::Deserialize;
use tonic::client::Grpc;
use tonic::{Code, Status};

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";

type Transport = Grpc<Client<HttpsConnector<HttpConnector>, tonic::body::Body>>;

/// The file that `--cloud-config` names.
#[derive(Deserialize)]
struct Config {
    address: String,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    cacert: Option<PathBuf>,
    grpc_timeout: Option<String>,
}

pub struct Channel {
    config: Config,
    timeout: Duration,
    /// It is made again after a call that got no answer. That also reads certificates that have been renewed.
    transport: RefCell<Option<Transport>>,
}

impl Channel {
    pub fn new(file: &Path) -> Result<Self> {
        let config: Config = serde_saphyr::from_str(&std::fs::read_to_string(file)?)?;
        let timeout = duration::parse_positive(config.grpc_timeout.as_deref().unwrap_or("5s"));
        let timeout = timeout.map_err(|cause| anyhow!("grpc_timeout: {cause}"))?;
        let channel = Self { config, timeout, transport: RefCell::default() };
        channel.transport()?;
        Ok(channel)
    }

    fn transport(&self) -> Result<Transport> {
        if let Some(transport) = self.transport.borrow().clone() {
            return Ok(transport);
        }
        let read = |path: &Option<PathBuf>| {
            let path = path.as_ref().filter(|path| !path.as_os_str().is_empty());
            path.map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))).transpose()
        };
        let (cert, key, ca) = (read(&self.config.cert)?, read(&self.config.key)?, read(&self.config.cacert)?);
        ensure!(cert.is_none() || (key.is_some() && ca.is_some()), "cert needs key and cacert");
        let scheme = if cert.is_some() { "https" } else { "http" };
        let tls = Tls { ca, identity: cert.zip(key), insecure: false }.config(Checks::default())?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http2().build();
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build(connector);
        let origin =
            format!("{scheme}://{}", self.config.address.trim()).parse().context("address must be HOST:PORT")?;
        Ok(self.transport.borrow_mut().insert(Grpc::with_origin(client, origin)).clone())
    }

    pub async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        question: impl Message + 'static,
    ) -> Result<A> {
        self.call_optional(method, question).await?.with_context(|| format!("the provider does not have {method}"))
    }

    /// `None` if the provider does not have this method.
    pub async fn call_optional<A>(&self, method: &str, question: impl Message + 'static) -> Result<Option<A>>
    where
        A: Message + Default + 'static,
    {
        let (mut transport, path) = (self.transport()?, format!("/{SERVICE}/{method}").parse()?);
        let mut request = tonic::Request::new(question);
        request.set_timeout(self.timeout);
        let call = transport.unary(request, path, tonic_prost::ProstCodec::default());
        let late = || Status::deadline_exceeded(format!("no answer within {}", duration::readable(self.timeout)));
        match tokio::time::timeout(self.timeout, call).await.unwrap_or_else(|_| Err(late())) {
            Ok(answer) => Ok(Some(answer.into_inner())),
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            Err(status) => {
                let cause = anyhow::Chain::new(&status).skip(1).last().map(ToString::to_string);
                if cause.is_some() || status.code() == Code::DeadlineExceeded {
                    self.transport.take();
                }
                let (code, cause) = (i32::from(status.code()), cause.as_deref().unwrap_or(status.message()));
                Err(anyhow!("{method} failed at {} with gRPC status {code}: {cause}", self.config.address))
            }
        }
    }
}
