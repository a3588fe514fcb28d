//! How an HTTP trigger logs in: `authModes` and their parameters become headers, a query and a TLS set-up.

use anyhow::{Context as _, Result, ensure};
use podfit_net::http::{Headers, Reply, Request, Tls};
use podfit_net::url::Url;

use super::{aws, azure, google, oauth};
use crate::context::Context;
use crate::settings::Place::{Auth, Meta};
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    ApiKey,
    Basic,
    Bearer,
    Custom,
    OAuth,
    Tls,
}

const MODES: [(&str, Mode); 6] = [
    ("apiKey", Mode::ApiKey),
    ("basic", Mode::Basic),
    ("bearer", Mode::Bearer),
    ("custom", Mode::Custom),
    ("oauth", Mode::OAuth),
    ("tls", Mode::Tls),
];

/// A credential that has to be fetched or computed for each request.
pub enum Provider {
    OAuth(oauth::Client),
    Azure(azure::Identity, azure::Audience),
    Google(google::Account),
    /// With the name of the service.
    Aws(aws::Account, &'static str),
}

/// What goes with each request of one trigger.
#[derive(Default)]
pub struct Login {
    pub tls: Tls,
    pub headers: Headers,
    pub query: Option<(String, String)>,
    pub provider: Option<Provider>,
    /// Whether `authModes` names any mode.
    pub has_modes: bool,
}

impl Login {
    /// Reads `authModes`, and the settings of each mode.
    pub fn from_modes(settings: &Settings) -> Result<Self> {
        let list = settings.find("authModes", &[Meta, Auth]).or(settings.find("authMode", &[Meta, Auth]));
        let mode = |name| Some(MODES.iter().find(|(known, _)| *known == name)?.1);
        let modes: Vec<_> = list
            .read("supported: apiKey, basic, bearer, custom, oauth, tls", |_| {
                list.list(',').into_iter().map(mode).collect()
            })?
            .unwrap_or_default();
        let rivals = [Mode::Basic, Mode::Bearer, Mode::OAuth].iter().filter(|mode| modes.contains(mode)).count();
        ensure!(rivals <= 1, "authModes may have only one of basic, bearer and oauth");

        let choices = [("header", false), ("query", true), ("queryParam", true)];
        let key_in_query = settings.find("method", &[Meta, Auth]).choice(&choices)?;
        let key_name = settings.find("keyParamName", &[Meta, Auth]).text();
        let key = settings.find("apiKey", &[Meta, Auth]);
        let ca = settings.parameter("ca").text().map(Vec::from);
        let tls = Tls { insecure: settings.get("unsafeSsl").flag(false)? && ca.is_none(), ca, identity: None };
        let mut login = Self { tls, has_modes: !modes.is_empty(), ..Self::default() };
        let credential = |name| settings.parameter(name).credential();
        for mode in modes {
            match mode {
                Mode::ApiKey if key_in_query => {
                    login.query = Some((key_name.unwrap_or("api_key").into(), key.credential()?));
                }
                Mode::ApiKey => {
                    let headers = login.headers.with(key_name.unwrap_or("X-API-KEY"), &key.credential()?).ok();
                    login.headers = headers.context("keyParamName and apiKey are not a valid HTTP header")?;
                }
                Mode::Basic => {
                    let password = settings.parameter("password").text().unwrap_or_default();
                    login.headers = login.headers.basic(&credential("username")?, password)?;
                }
                Mode::Bearer => {
                    let token = settings.parameter("bearerToken").or(settings.parameter("token"));
                    login.headers = login.headers.bearer(&token.credential()?)?;
                }
                Mode::Custom => {
                    let (name, value) = (credential("customAuthHeader")?, credential("customAuthValue")?);
                    if !name.is_empty() {
                        let headers = login.headers.with(&name, &value).ok();
                        login.headers =
                            headers.context("customAuthHeader and customAuthValue are not a valid HTTP header")?;
                    }
                }
                Mode::OAuth => login.provider = Some(Provider::OAuth(oauth_client(settings)?)),
                Mode::Tls => login.tls.identity = Some((credential("cert")?.into(), credential("key")?.into())),
            }
        }
        Ok(login)
    }

    /// Fetches `url`. The reply may have any status.
    pub async fn get(&self, cx: &Context<'_>, mut url: Url, max_bytes: usize) -> Result<Reply> {
        if let Some((name, value)) = &self.query {
            url = url.with(name, value);
        }
        let mut request = Request { headers: self.headers.clone(), ..Request::get(url) };
        let url = &request.url;
        let token = match &self.provider {
            None => None,
            Some(Provider::OAuth(client)) => Some(client.token(cx).await?),
            Some(Provider::Google(account)) => Some(account.token(cx, url).await?),
            Some(Provider::Azure(identity, audience)) => {
                Some(identity.token(cx, audience, &url.host, url.scheme == "https").await?)
            }
            Some(Provider::Aws(account, service)) => {
                account.sign(cx, service, &mut request).await?;
                None
            }
        };
        if let Some(token) = token {
            request.headers = request.headers.bearer(&token)?;
        }
        cx.send(request, &self.tls, max_bytes).await
    }
}

/// The client that the parameters `oauthTokenURI`, `clientID` and `clientSecret` describe.
pub fn oauth_client(settings: &Settings) -> Result<oauth::Client> {
    let more_fields = serde_urlencoded::from_str(settings.parameter("endpointParams").text().unwrap_or_default());
    Ok(oauth::Client {
        endpoint: settings.parameter("oauthTokenURI").url()?,
        id: settings.parameter("clientID").credential()?,
        secret: settings.parameter("clientSecret").owned().unwrap_or_default(),
        scopes: settings.parameter("scopes").or(settings.parameter("scope")).list(',').join(" "),
        more_fields: more_fields.ok().context("endpointParams is not a query such as a=1&b=2")?,
        ca: settings.parameter("ca").text().map(Vec::from),
    })
}
