//! OAuth 2 access tokens.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use podfit_net::http::{Reply, Request, Tls};
use podfit_net::url::{Url, escape};
use serde::Deserialize;
use serde_json::Value;

use super::cache::cached;
use crate::context::{Context, SMALL_REPLY, json};

/// A client that logs in with its own id and secret.
#[derive(Hash)]
pub struct Client {
    pub endpoint: Url,
    pub id: String,
    pub secret: String,
    /// Separated by spaces.
    pub scopes: String,
    pub more_fields: Vec<(String, String)>,
    pub ca: Option<Vec<u8>>,
}

impl Client {
    pub async fn token(&self, cx: &Context<'_>) -> Result<String> {
        cached(cx, self, self.fetch(cx)).await.context("cannot get an OAuth token")
    }

    /// Servers want the secret in a header or in the form. Go's library tries them in that order, and so does this.
    async fn fetch(&self, cx: &Context<'_>) -> Result<(String, Duration)> {
        let mut fields = vec![("grant_type", "client_credentials")];
        if !self.scopes.is_empty() {
            fields.push(("scope", &self.scopes));
        }
        fields.extend(self.more_fields.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let tls = Tls { ca: self.ca.clone(), ..Tls::default() };
        let mut request = form(self.endpoint.clone(), &fields)?;
        request.headers = request.headers.basic(&escape(&self.id), &escape(&self.secret))?;
        let mut reply = cx.send(request, &tls, SMALL_REPLY).await?;
        if reply.response.status.is_client_error() {
            fields.extend([("client_id", self.id.as_str()), ("client_secret", &self.secret)]);
            reply = cx.send(form(self.endpoint.clone(), &fields)?, &tls, SMALL_REPLY).await?;
        }
        read_token(&reply)
    }
}

/// A POST of `fields`.
pub fn form(url: Url, fields: &[(&str, &str)]) -> Result<Request> {
    Ok(Request::post(url, "application/x-www-form-urlencoded", serde_urlencoded::to_string(fields)?)?)
}

/// The token in a token endpoint's reply, and its lifetime.
pub fn read_token(reply: &Reply) -> Result<(String, Duration)> {
    #[derive(Deserialize)]
    struct Refusal {
        error: String,
    }
    #[derive(Deserialize)]
    struct Grant {
        access_token: String,
        /// Some servers send it as a string.
        #[serde(default)]
        expires_in: Value,
    }
    if let Ok(Refusal { error }) = serde_json::from_slice(&reply.response.body) {
        bail!("the token endpoint answered {}: {error}", reply.response.status);
    }
    let Grant { access_token, expires_in } = json(reply)?;
    let seconds = expires_in.as_u64().or_else(|| expires_in.as_str()?.parse().ok()).unwrap_or(300);
    Ok((access_token, Duration::from_secs(seconds)))
}
