//! AWS: access keys, or the worker's identity from IRSA or EKS Pod Identity. The node's own role is never used.

use anyhow::Result;
use podfit_net::url::Url;

use crate::inputs::PodIdentity;
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::Settings;

#[cfg(feature = "aws")]
mod signing;
#[cfg(feature = "aws")]
mod sts;

#[derive(Clone, Hash)]
pub struct Keys {
    id: String,
    secret: String,
    session_token: Option<String>,
}

#[derive(Hash)]
enum Login {
    Keys(Keys),
    Worker { role: Option<String>, external_id: Option<String> },
}

/// A region, and who signs the requests to it.
#[derive(Hash)]
pub struct Account {
    region: String,
    login: Login,
}

impl Account {
    pub fn of(settings: &Settings) -> Result<Self> {
        let region = settings.find("awsRegion", &[Meta, Auth]).read_secret("a region such as eu-west-1", |text| {
            // It becomes part of host names. With `s3` in it, they would be those of buckets that anyone may own.
            let is_label = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            (is_label && !text.to_lowercase().starts_with("s3")).then(|| text.to_owned())
        })?;
        let is_operator = settings.get("identityOwner").choice(&[("pod", false), ("operator", true)])?;
        let named_role = settings.parameter("awsRoleArn").owned();
        let id = settings.find("awsAccessKeyID", &[Auth, Meta, Env]).or(settings.parameter("awsAccessKeyId"));
        let secret = settings.find("awsSecretAccessKey", &[Auth, Env]);
        let login = match settings.identity() {
            _ if is_operator && settings.identity().is_none() => Login::Worker { role: None, external_id: None },
            Some(PodIdentity::Aws { role, external_id }) => {
                Login::Worker { role: role.clone().or(named_role), external_id: external_id.clone() }
            }
            _ if named_role.is_some() => Login::Worker { role: named_role, external_id: None },
            _ => Login::Keys(Keys {
                id: id.credential()?,
                secret: secret.credential()?,
                session_token: settings.parameter("awsSessionToken").owned(),
            }),
        };
        Ok(Self { region, login })
    }

    /// `awsEndpoint`, or else the address of `service` in this region.
    pub fn endpoint(&self, settings: &Settings, service: &str) -> Result<Url> {
        let own = settings.get("awsEndpoint");
        if own.text().is_some() { own.url() } else { self.service_url(service) }
    }

    fn service_url(&self, service: &str) -> Result<Url> {
        Ok(Url::parse(&format!("https://{service}.{}.{}/", self.region, self.domain()))?)
    }

    fn domain(&self) -> &'static str {
        if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
    }
}

#[cfg(not(feature = "aws"))]
impl Account {
    pub async fn msk_token(&self, _: &crate::context::Context<'_>, _: &str) -> Result<String> {
        anyhow::bail!("this build of podfit cannot sign for AWS")
    }

    pub async fn sign(
        &self,
        _: &crate::context::Context<'_>,
        _: &str,
        _: &mut podfit_net::http::Request,
    ) -> Result<()> {
        anyhow::bail!("this build of podfit cannot sign for AWS")
    }
}
