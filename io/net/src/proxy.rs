//! `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, with the meaning that they have in Go.

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::url::Address;

/// The proxies to use. It has no `Debug`, because their URLs may hold passwords.
#[derive(Clone, Default)]
pub struct Proxies {
    /// For `http` URLs. Empty means none.
    pub http: String,
    /// For `https` URLs and gRPC.
    pub https: String,
    /// Domains, addresses and networks that are reached directly, separated by commas. Each may have a port.
    pub except: String,
}

impl Proxies {
    /// The proxies in this process's environment.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| {
            let mut values = [lookup(name), lookup(&name.to_lowercase())].into_iter().flatten();
            values.find(|value| !value.is_empty()).unwrap_or_default()
        };
        let except = format!("{},localhost,127.0.0.0/8,::1", variable("NO_PROXY"));
        Self { http: variable("HTTP_PROXY"), https: variable("HTTPS_PROXY"), except }
    }

    /// The proxy through which `scheme` reaches `server`, if any.
    pub(crate) fn choose(&self, scheme: &str, server: &Address) -> Option<Intercept> {
        if self.http.is_empty() && self.https.is_empty() {
            return None;
        }
        // The matcher follows curl, which has no ports and no `*.` in the list.
        let for_this_port = |entry: &str| match Address::parse(entry, None) {
            Some(address) => (address.port == server.port).then_some(address.host),
            None => Some(entry.to_owned()),
        };
        let entries = self.except.split(',').map(str::trim).map(|entry| entry.strip_prefix("*.").unwrap_or(entry));
        let except: Vec<_> = entries.filter_map(for_this_port).collect();
        if except.iter().any(|entry| entry == "*") {
            return None;
        }
        let matcher = Matcher::builder().http(&self.http).https(&self.https).no(except.join(",")).build();
        matcher.intercept(&format!("{scheme}://{server}").parse::<Uri>().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_choose_a_proxy_as_in_go() {
        let proxies = Proxies::from_variables(|name| match name {
            "HTTP_PROXY" => Some("plain:3128".into()),
            "https_proxy" => Some("http://secure:3128".into()),
            "NO_PROXY" => Some(".svc, *.corp.example,10.0.0.0/8,shop.example:8080".into()),
            _ => None,
        });
        let chosen = |scheme, server| {
            let proxy = proxies.choose(scheme, &Address::parse(server, None).unwrap());
            proxy.map(|proxy| proxy.uri().host().unwrap().to_owned())
        };
        assert_eq!(chosen("http", "shop.example:80").as_deref(), Some("plain"));
        assert_eq!(chosen("https", "11.0.0.1:443").as_deref(), Some("secure"));
        for server in ["a.b.svc:80", "x.corp.example:1", "10.1.2.3:80", "shop.example:8080", "localhost:1", "[::1]:1"] {
            assert_eq!(chosen("http", server), None, "{server}");
        }
    }
}
