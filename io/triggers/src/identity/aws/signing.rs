//! Requests to AWS, signed with Signature Version 4.

use std::time::Duration;

use anyhow::{Result, bail};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::*;
use podfit_net::http::{Request, Tls};
use podfit_net::url::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Account, Keys, Login};
use crate::context::{Context, SMALL_REPLY, json};
use crate::identity::worker::check_recipient;

impl Account {
    /// Calls the operation `target` of a service that speaks AWS's JSON protocol.
    pub async fn call<T: DeserializeOwned>(
        &self,
        cx: &Context<'_>,
        (service, target): (&str, &str),
        url: &Url,
        arguments: &Value,
    ) -> Result<T> {
        let mut request = Request::post(url.clone(), "application/x-amz-json-1.0", arguments.to_string())?;
        request.headers = request.headers.with("x-amz-target", target)?;
        self.sign(cx, service, &mut request).await?;
        let reply = cx.send(request, &Tls::default(), SMALL_REPLY).await?;
        // Only the kind of error: the message about a wrong signature repeats the session token.
        if !reply.response.status.is_success()
            && let Some(kind) =
                serde_json::from_slice::<Value>(&reply.response.body).unwrap_or_default()["__type"].as_str()
        {
            bail!("AWS answered {}: {}", reply.response.status, kind.rsplit('#').next().unwrap_or_default());
        }
        json(&reply)
    }

    /// Adds the headers that sign `request` for `service`.
    pub async fn sign(&self, cx: &Context<'_>, service: &str, request: &mut Request) -> Result<()> {
        let host_label = if service == "aps" { "aps-workspaces" } else { service };
        let keys = self.keys_for(cx, &request.url.host, request.url.scheme == "https", &[host_label]).await?;
        self.sign_with(cx, &keys, service, request, None)
    }

    /// The token with which MSK's broker at `host` lets this account in.
    pub async fn msk_token(&self, cx: &Context<'_>, host: &str) -> Result<String> {
        let keys = self.keys_for(cx, host, true, &["kafka", "kafka-serverless"]).await?;
        let mut request = Request::get(self.service_url("kafka")?.with("Action", "kafka-cluster:Connect"));
        self.sign_with(cx, &keys, "kafka-cluster", &mut request, Some(Duration::from_mins(15)))?;
        let url = request.url.with("User-Agent", "podfit");
        Ok(BASE64_URL_SAFE_NO_PAD.encode(url.origin() + &url.target()))
    }

    /// Customers' own machines have names under amazonaws.com too, so only the service's own names will do.
    async fn keys_for(&self, cx: &Context<'_>, host: &str, is_encrypted: bool, services: &[&str]) -> Result<Keys> {
        match &self.login {
            Login::Keys(keys) => Ok(keys.clone()),
            Login::Worker { role, external_id } => {
                let (region, domain) = (&self.region, self.domain());
                let names =
                    |service| [format!("{service}.{region}.{domain}"), format!("{service}-fips.{region}.{domain}")];
                check_recipient(cx, host, is_encrypted, &services.iter().flat_map(names).collect::<Vec<_>>())?;
                self.worker_keys(cx, role.as_deref(), external_id.as_deref()).await
            }
        }
    }

    /// With a `lifetime`, the signature goes into the URL.
    pub(super) fn sign_with(
        &self,
        cx: &Context,
        keys: &Keys,
        service: &str,
        request: &mut Request,
        lifetime: Option<Duration>,
    ) -> Result<()> {
        let identity = Credentials::new(&keys.id, &keys.secret, keys.session_token.clone(), None, "podfit").into();
        let mut settings = SigningSettings::default();
        if lifetime.is_some() {
            settings.signature_location = SignatureLocation::QueryParams;
            settings.expires_in = lifetime;
        }
        let parameters = SigningParams::builder().identity(&identity).region(&self.region).name(service);
        let parameters = parameters.time(cx.now.into()).settings(settings).build()?;
        let signable = SignableRequest::new(
            if request.body.is_some() { "POST" } else { "GET" },
            request.url.origin() + &request.url.target(),
            request.headers.iter(),
            SignableBody::Bytes(request.body.as_deref().unwrap_or_default()),
        )?;
        let (additions, _) = sign(signable, &parameters.into())?.into_parts();
        for (name, value) in additions.headers() {
            request.headers = request.headers.clone().with(name, value)?;
        }
        for (name, value) in additions.params() {
            request.url = request.url.clone().with(name, value);
        }
        Ok(())
    }
}
