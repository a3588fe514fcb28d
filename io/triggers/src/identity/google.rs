//! Google Cloud: a service account's key, or GKE's Workload Identity.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use base64::prelude::*;
use podfit_net::http::{Reply, Request, Tls};
use podfit_net::url::Url;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::json;

use super::cache::cached;
use super::oauth::{form, read_token};
use super::worker::{ask_agent, check_recipient};
use crate::context::{Context, SMALL_REPLY, body};
use crate::inputs::PodIdentity;
use crate::settings::Place::{Env, Meta};
use crate::settings::Settings;

const SCOPE: &str = "https://www.googleapis.com/auth/monitoring.read";

#[derive(Hash)]
pub enum Account {
    Worker,
    Key(Key),
}

#[derive(Deserialize, Hash)]
pub struct Key {
    client_email: String,
    private_key: String,
    token_uri: String,
    #[serde(default)]
    project_id: String,
}

impl Account {
    /// The trigger's Google account, if it names one.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        settings.get("credentialsFromEnvFile").refuse("it names a file of the worker's; use credentialsFromEnv")?;
        let key = settings.parameter("GoogleApplicationCredentials").or(settings.find("credentials", &[Meta, Env]));
        if settings.identity() == Some(&PodIdentity::Google) {
            return Ok(Some(Self::Worker));
        }
        if key.text().is_none() {
            return Ok(None);
        }
        key.read_secret("a service account's key in JSON", |text| serde_json::from_str(text).ok().map(Self::Key))
            .map(Some)
    }

    /// A token to read Cloud Monitoring at `url`.
    pub async fn token(&self, cx: &Context<'_>, url: &Url) -> Result<String> {
        let token = match self {
            Self::Key(key) => cached(cx, &("google", self), key.exchange(cx)).await,
            Self::Worker => {
                check_recipient(cx, &url.host, url.scheme == "https", &["monitoring.googleapis.com"])?;
                let fetch = async { read_token(&ask_metadata(cx, "instance/service-accounts/default/token").await?) };
                cached(cx, &("google", self), fetch).await
            }
        };
        token.context("cannot get a token from Google")
    }

    pub async fn project(&self, cx: &Context<'_>) -> Result<String> {
        if let Self::Key(key) = self {
            return Ok(key.project_id.clone());
        }
        cx.worker_identity()?;
        let fetch = async {
            let reply = ask_metadata(cx, "project/project-id").await?;
            Ok((String::from_utf8_lossy(body(&reply)?).trim().to_owned(), Duration::MAX))
        };
        cached(cx, &"google project", fetch).await
    }
}

/// There is no default address, so a worker that was not given this identity never asks for its node's.
async fn ask_metadata(cx: &Context<'_>, path: &str) -> Result<Reply> {
    let host = cx.worker_identity()?.variable("GCE_METADATA_HOST");
    let host = host.context("the worker's pod has no Google identity: GCE_METADATA_HOST is not set")?;
    let mut request = Request::get(Url::parse(&format!("http://{host}/computeMetadata/v1/{path}"))?);
    request.headers = request.headers.with("Metadata-Flavor", "Google")?;
    ask_agent(cx, request).await
}

impl Key {
    async fn exchange(&self, cx: &Context<'_>) -> Result<(String, Duration)> {
        let now = cx.now.as_second();
        let claims =
            json!({"iss": self.client_email, "scope": SCOPE, "aud": self.token_uri, "iat": now, "exp": now + 3600});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let unsigned = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");

        let der = PrivatePkcs8KeyDer::from_pem_slice(self.private_key.as_bytes()).ok();
        let key = der.and_then(|der| RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok());
        let key = key.context("private_key is not an RSA key in PEM")?;
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), unsigned.as_bytes(), &mut signature)
            .map_err(|_| anyhow!("cannot sign with private_key"))?;

        let assertion = format!("{unsigned}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        let fields = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
        read_token(&cx.send(form(Url::parse_http(&self.token_uri)?, &fields)?, &Tls::default(), SMALL_REPLY).await?)
    }
}
