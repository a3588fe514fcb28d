//! The `postgresql` trigger: the number that a query gives.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use podfit_net::url::{Address, unescape};

use crate::context::{Context, Seeds};
use crate::identity::azure;
use crate::protocols::connection::ask;
use crate::protocols::postgres::{Password, Postgres, Session, SslMode};
use crate::protocols::sql;
use crate::reading::Reading;
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Source};

/// A connection string's keys and values.
type Options = BTreeMap<String, String>;

/// Keys that name a file, which would be one of the worker's.
const FILES: [&str; 6] = ["sslrootcert", "sslcert", "sslkey", "passfile", "service", "servicefile"];

/// The starts of keys that tune a client library. Any other key is a setting for the server, as in KEDA.
const CLIENT_OPTIONS: [&str; 11] = [
    "channel_binding",
    "connect_timeout",
    "default_query_exec_mode",
    "description_cache",
    "gss",
    "keepalives",
    "krb",
    "pool_",
    "ssl",
    "statement_cache",
    "target_session_attrs",
];

struct Query {
    hosts: Seeds,
    session: Session,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let query = settings.get("query").required()?.into();
    let metric = settings.metric("postgresql".into(), ["targetQueryValue", "activationTargetQueryValue"], None)?;
    let timeout = settings.timeout(LONG_TIMEOUT)?;
    let mut options = options(settings)?;

    options.retain(|key, value| !(value.is_empty() || (key == "sslrootcert" && value == "system")));
    if let Some(key) = FILES.iter().find(|key| options.contains_key(**key)) {
        bail!("{key} names a file of the worker's; give certificates as the parameters ca, cert and key");
    }
    let mode = match options.remove("sslmode").as_deref() {
        Some("disable") => SslMode::Disable,
        None | Some("allow" | "prefer") => SslMode::Prefer,
        Some("require") => SslMode::Require,
        Some("verify-ca") => SslMode::VerifyCa,
        Some("verify-full") => SslMode::VerifyFull,
        _ => bail!("sslmode is not one of disable, allow, prefer, require, verify-ca, verify-full"),
    };
    let hosts = hosts(&options.remove("host").unwrap_or_default(), &options.remove("port").unwrap_or_default());
    let hosts = Seeds::new(hosts.context("host or port is missing or not valid; Unix sockets are not supported")?);
    let text = Password::Text(options.remove("password").unwrap_or_default());
    // The worker's token may go only to a server that has proved its name.
    let (password, mode) = match azure::Identity::of(settings) {
        Some(identity) => (Password::AzureToken(identity), SslMode::VerifyFull),
        None => (text, mode),
    };
    ensure!(options.contains_key("user"), "the connection string has no user");
    if let Some(database) = options.remove("dbname") {
        options.insert("database".into(), database);
    }
    options.retain(|key, _| !CLIENT_OPTIONS.iter().any(|start| key.starts_with(start)));
    options.entry("application_name".into()).or_insert("podfit".into());
    let session = Session { mode, tls: settings.tls()?, password, startup: options, query, timeout };
    Ok(Definition { metric, server: hosts.name(), timeout, source: Box::new(Query { hosts, session }) })
}

fn options(settings: &Settings) -> Result<Options> {
    let connection = settings.find("connection", &[Auth, Env]);
    if connection.text().is_some() {
        return connection.read_secret("a postgresql:// URL or a list such as host=db user=app", |text| {
            match text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
                Some(rest) => url_options(rest),
                None => listed_options(text),
            }
        });
    }
    let mut options =
        Options::from([("password".into(), settings.find("password", &[Auth, Env]).owned().unwrap_or_default())]);
    for (key, option) in
        [("host", "host"), ("port", "port"), ("userName", "user"), ("dbName", "dbname"), ("sslmode", "sslmode")]
    {
        options.insert(option.into(), settings.find(key, &[Auth, Meta]).required()?.into());
    }
    Ok(options)
}

/// Reads `user:password@host:port,host:port/database?key=value`.
fn url_options(text: &str) -> Option<Options> {
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = text.split_once('/').unwrap_or((text, ""));
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let parts = [("user", user), ("password", password), ("host", hosts), ("dbname", database)];
    let mut options = Options::from(parts.map(|(key, value)| (key.into(), unescape(value))));
    options.extend(serde_urlencoded::from_str::<Options>(query).ok()?);
    Some(options)
}

/// Reads `key=value key = 'a value'`, in which a backslash escapes the next character.
fn listed_options(mut text: &str) -> Option<Options> {
    let mut options = Options::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (key, rest) = (key.trim(), rest.trim_start());
        if key.contains(char::is_whitespace) {
            return None;
        }
        let is_quoted = rest.starts_with('\'');
        let (mut characters, mut value) = (rest[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match (characters.next(), is_quoted) {
                (Some('\\'), _) => value.push(characters.next()?),
                (Some('\''), true) | (None, false) => break,
                (Some(space), false) if space.is_whitespace() => break,
                (other, _) => value.push(other?),
            }
        }
        options.insert(key.into(), value);
        text = characters.as_str().trim_start();
    }
    Some(options)
}

/// One port serves for all hosts.
fn hosts(hosts: &str, ports: &str) -> Option<Vec<Address>> {
    let ports = if ports.is_empty() { "5432" } else { ports };
    let address = |(host, port): (&str, &str)| {
        let port = port.trim().parse().ok()?;
        let is_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
        if is_ipv6 { Some(Address { host: host.into(), port }) } else { Address::parse(host, Some(port)) }
    };
    hosts.split(',').zip(ports.split(',').cycle()).map(address).collect()
}

#[async_trait]
impl Source for Query {
    #[cfg(feature = "postgresql")]
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let query = |host| async move { ask(cx, &Postgres(host, &self.session), &()).await };
        sql::reading(self.hosts.ask(cx, query).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::map;

    #[test]
    fn both_forms_of_connection_string_give_the_same_options() {
        let expected = map(&[("user", "app"), ("password", r"a 'b\@"), ("host", "x:1,y"), ("dbname", "d"), ("a", "b")]);
        assert_eq!(url_options("app:a%20'b%5C@@x:1,y/d?a=b"), Some(expected.clone()));
        assert_eq!(listed_options(r"user = app password='a \'b\\@' host=x:1,y  dbname=d a=b"), Some(expected));
        assert_eq!([listed_options("password='open"), listed_options("password=two words host=x")], [None, None]);
        assert_eq!(hosts("x:1,y", "").unwrap().iter().map(|host| host.port).collect::<Vec<_>>(), [1, 5432]);
        assert_eq!(hosts("/run/postgresql", ""), None);
    }
}
