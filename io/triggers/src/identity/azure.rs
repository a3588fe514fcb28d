//! Microsoft Entra Workload ID, and the addresses of Azure's clouds.

use std::time::Duration;

use anyhow::{Context as _, Result};
use podfit_net::http::Tls;
use podfit_net::url::{Url, escape};

use super::cache::cached;
use super::oauth::{form, read_token};
use super::worker::check_recipient;
use crate::context::{Context, SMALL_REPLY};
use crate::inputs::PodIdentity;
use crate::settings::Settings;

const AUTHORITIES: [&str; 4] = [
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.chinacloudapi.cn",
    "login.partner.microsoftonline.cn",
];

/// What a token is for, and the domains that may be sent it.
#[derive(Clone)]
pub struct Audience {
    pub scope: String,
    pub domains: &'static [&'static str],
}

pub fn postgres() -> Audience {
    let domains =
        &["postgres.database.azure.com", "postgres.database.usgovcloudapi.net", "postgres.database.chinacloudapi.cn"];
    Audience { scope: "https://ossrdbms-aad.database.windows.net/.default".into(), domains }
}

/// Of a service's three names in the public, the US government's and the Chinese cloud, the one that `cloud` selects.
/// A private cloud has its own under the key `private`.
pub fn by_cloud<'a>(settings: &Settings<'a>, names: &[&'a str; 3], private: &'a str) -> Result<&'a str> {
    let own = settings.get(private);
    let clouds = [
        ("AzurePublicCloud", Some(names[0])),
        ("AzureUSGovernmentCloud", Some(names[1])),
        ("AzureChinaCloud", Some(names[2])),
        ("Private", None),
    ];
    settings.get("cloud").choice(&clouds)?.map_or_else(|| own.required(), Ok)
}

/// The value of `key` in a connection string such as `A=1;B=2`.
pub fn connection_field<'a>(connection: &'a str, key: &str) -> Option<&'a str> {
    let mut fields = connection.split(';').filter_map(|field| field.split_once('='));
    fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
}

/// An identity that trusts the worker's ServiceAccount. What is absent comes from the worker's environment.
#[derive(Clone, Hash)]
pub struct Identity {
    client: Option<String>,
    tenant: Option<String>,
    authority: Option<String>,
}

impl Identity {
    /// The trigger's `podIdentity`, if that is Azure's.
    pub fn of(settings: &Settings) -> Option<Self> {
        let PodIdentity::Azure { client, tenant, authority } = settings.identity()?.clone() else { return None };
        Some(Self { client, tenant, authority })
    }

    /// A token that will be sent to `host`.
    pub async fn token(&self, cx: &Context<'_>, audience: &Audience, host: &str, is_encrypted: bool) -> Result<String> {
        check_recipient(cx, host, is_encrypted, audience.domains)?;
        let token = cached(cx, &("azure", self, &audience.scope), self.fetch(cx, &audience.scope)).await;
        token.context("cannot get a token from Azure")
    }

    async fn fetch(&self, cx: &Context<'_>, scope: &str) -> Result<(String, Duration)> {
        let worker = cx.worker_identity()?;
        let setting = |own: &Option<String>, variable: &str| {
            let value = own.as_deref().or(worker.variable(variable)).map(str::to_owned);
            value.with_context(|| format!("the worker's pod has no identity: {variable} is not set"))
        };
        let authority = Url::parse_http(&setting(&self.authority, "AZURE_AUTHORITY_HOST")?)?;
        // The authority gets the worker's ServiceAccount token.
        if self.authority.is_some() {
            check_recipient(cx, &authority.host, authority.scheme == "https", &AUTHORITIES)?;
        }
        let url = authority.join(&format!("{}/oauth2/v2.0/token", escape(&setting(&self.tenant, "AZURE_TENANT_ID")?)));
        let client = setting(&self.client, "AZURE_CLIENT_ID")?;
        let assertion = worker.token_file("AZURE_FEDERATED_TOKEN_FILE").await?;
        let fields = [
            ("grant_type", "client_credentials"),
            ("scope", scope),
            ("client_id", &client),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &assertion),
        ];
        read_token(&cx.send(form(url, &fields)?, &Tls::default(), SMALL_REPLY).await?)
    }
}
