//! The `mysql` trigger: the number that a query gives.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use podfit_net::tls::Tls;
use podfit_net::url::{Address, unescape};

use crate::context::Context;
use crate::protocols::connection::ask;
use crate::protocols::mysql::MySql;
use crate::protocols::sql;
use crate::reading::Reading;
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings, boolean};
use crate::source::{Definition, Source};

struct Target {
    address: Address,
    user: String,
    password: String,
    database: String,
    options: BTreeMap<String, String>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let query = settings.get("query").required()?.into();
    let timeout = settings.timeout(LONG_TIMEOUT)?;
    let Target { address, user, password, database, options } = target(settings)?;
    let metric = settings.metric(format!("mysql-{database}"), ["queryValue", "activationQueryValue"], None)?;

    let (tls, mode) = (settings.tls()?, options.get("tls").map(|mode| mode.to_lowercase()));
    let tls = match (mode.as_deref(), mode.as_deref().and_then(boolean)) {
        (None, _) => (tls.ca.is_some() || tls.identity.is_some()).then_some(tls),
        (_, Some(is_on)) => is_on.then_some(tls),
        (Some("skip-verify" | "preferred"), _) => Some(Tls { insecure: true, ..tls }),
        _ => bail!("tls in connectionString is not one of false, true, skip-verify, preferred"),
    };
    let tls_is_optional = mode.as_deref() == Some("preferred");
    let allows_cleartext = options.get("allowCleartextPasswords").and_then(|text| boolean(text)).unwrap_or(false);
    let server = address.to_string();
    let source = MySql { address, tls, tls_is_optional, allows_cleartext, user, password, database, query, timeout };
    Ok(Definition { metric, server, timeout, source: Box::new(source) })
}

fn target(settings: &Settings) -> Result<Target> {
    let connection = settings.find("connectionString", &[Auth, Env]);
    if connection.text().is_some() {
        return connection.read_secret("of the form user:password@tcp(host:3306)/database", parse_go_form);
    }
    let host = settings.find("host", &[Meta, Auth]).required()?;
    let port = settings.find("port", &[Meta, Auth]).read_secret("a port", |text| text.parse().ok())?;
    Ok(Target {
        address: Address::parse(host, Some(port)).context("host is not a name or an IP address")?,
        user: settings.find("username", &[Meta, Auth, Env]).credential()?,
        password: settings.find("password", &[Auth, Env]).owned().unwrap_or_default(),
        database: settings.find("dbName", &[Meta, Auth]).required()?.into(),
        options: BTreeMap::new(),
    })
}

/// Nothing in the password is escaped, so the string is split from its end.
fn parse_go_form(text: &str) -> Option<Target> {
    let (server, database) = text.rsplit_once('/')?;
    let (database, options) = database.split_once('?').unwrap_or((database, ""));
    let (login, network) = server.rsplit_once('@').unwrap_or(("", server));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some(Target {
        address: Address::parse(network.strip_prefix("tcp(")?.strip_suffix(')')?, Some(3306))?,
        user: user.into(),
        password: password.into(),
        database: unescape(database),
        options: serde_urlencoded::from_str(options).ok()?,
    })
}

#[async_trait]
impl Source for MySql {
    #[cfg(feature = "mysql")]
    async fn read(&self, cx: &Context) -> Result<Reading> {
        sql::reading(ask(cx, self, &()).await?)
    }
}
