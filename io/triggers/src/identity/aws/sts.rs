//! The worker's temporary AWS keys, and those of the roles that it assumes.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use podfit_net::http::{Request, Tls};
use podfit_net::url::Url;
use serde::Deserialize;

use super::{Account, Keys};
use crate::context::{Context, SMALL_REPLY, json};
use crate::identity::cache::cached;
use crate::identity::oauth::form;
use crate::identity::worker::ask_agent;
use crate::protocols::xml;

type Lease = (Keys, Duration);

impl Account {
    pub(super) async fn worker_keys(
        &self,
        cx: &Context<'_>,
        role: Option<&str>,
        external_id: Option<&str>,
    ) -> Result<Keys> {
        let fetch = async {
            let Some(role) = role else { return self.own_keys(cx).await };
            // The role may trust the worker's ServiceAccount directly, or else the worker's own role.
            if external_id.is_none()
                && let Ok(lease) = self.assume_with_token(cx, role).await
            {
                return Ok(lease);
            }
            let mut fields = vec![("Action", "AssumeRole"), ("RoleArn", role)];
            fields.extend(external_id.map(|id| ("ExternalId", id)));
            let (own, _) = self.own_keys(cx).await?;
            self.ask_sts(cx, fields, Some(&own)).await
        };
        cached(cx, &("aws", self), fetch).await.context("cannot get credentials from AWS")
    }

    async fn own_keys(&self, cx: &Context<'_>) -> Result<Lease> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Grant {
            access_key_id: String,
            secret_access_key: String,
            token: String,
            expiration: String,
        }
        let worker = cx.worker_identity()?;
        if let Some(role) = worker.variable("AWS_ROLE_ARN") {
            return self.assume_with_token(cx, role).await;
        }
        let agent = worker.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
        let agent = agent.context("the worker's pod has no AWS identity; give it one with IRSA or EKS Pod Identity")?;
        let mut request = Request::get(Url::parse_http(agent)?);
        let token = worker.token_file("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").await?;
        request.headers = request.headers.with("authorization", &token)?;
        let grant: Grant = json(&ask_agent(cx, request).await?)?;
        let keys = Keys { id: grant.access_key_id, secret: grant.secret_access_key, session_token: Some(grant.token) };
        Ok((keys, time_until(cx, &grant.expiration)?))
    }

    async fn assume_with_token(&self, cx: &Context<'_>, role: &str) -> Result<Lease> {
        let token = cx.worker_identity()?.token_file("AWS_WEB_IDENTITY_TOKEN_FILE").await?;
        let fields = vec![("Action", "AssumeRoleWithWebIdentity"), ("RoleArn", role), ("WebIdentityToken", &token)];
        self.ask_sts(cx, fields, None).await
    }

    async fn ask_sts(&self, cx: &Context<'_>, mut fields: Vec<(&str, &str)>, signer: Option<&Keys>) -> Result<Lease> {
        let worker = cx.worker_identity()?;
        let url = match worker.variable("AWS_ENDPOINT_URL_STS") {
            Some(url) => Url::parse_http(url)?,
            None => self.service_url("sts")?,
        };
        fields.extend([("Version", "2011-06-15"), ("RoleSessionName", "podfit")]);
        let mut request = form(url, &fields)?;
        if let Some(keys) = signer {
            self.sign_with(cx, keys, "sts", &mut request, None)?;
        }
        let reply = cx.send(request, &Tls::default(), SMALL_REPLY).await?;
        let document = xml::parse(&reply.response.body)?;
        let field = |name| xml::text(document.root(), name);
        if !reply.response.status.is_success() {
            bail!(
                "STS answered {}: {}; check the role's trust policy",
                reply.response.status,
                field("Code").unwrap_or("")
            );
        }
        let keys = Keys {
            id: field("AccessKeyId")?.into(),
            secret: field("SecretAccessKey")?.into(),
            session_token: Some(field("SessionToken")?.into()),
        };
        Ok((keys, time_until(cx, field("Expiration")?)?))
    }
}

fn time_until(cx: &Context, expiry: &str) -> Result<Duration> {
    let expiry: Timestamp = expiry.parse().ok().context("the credentials have no valid time of expiry")?;
    Ok(expiry.duration_since(cx.now).try_into().unwrap_or_default())
}
