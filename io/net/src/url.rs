//! URLs and `host:port` pairs, read as Go reads them, since KEDA's and the VPA's users wrote theirs for Go.
//!
//! Go takes more than RFC 3986 allows, such as a space in a path, `{` in a query and `@` in a password. Unlike a
//! browser, it leaves `..` and `//` in a path alone.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::Error;

/// The characters that cannot be sent in a request's path or query.
const UNSENDABLE: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A server's name or IP address, and its port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// Reads `host:port`, `[::1]:port`, or a host alone if there is a `default_port`.
    pub fn parse(text: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = host_and_port(text.trim())?;
        Some(Self { host, port: port.or(default_port)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", bracketed(&self.host), self.port)
    }
}

/// An absolute URL without its fragment. It has no `Debug` or `Display`, because it may hold credentials.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Url {
    /// In lower case.
    pub scheme: String,
    /// The user and the password, decoded.
    pub login: Option<(String, String)>,
    /// An IPv6 address has no brackets here.
    pub host: String,
    /// The port, if one is written.
    pub port: Option<u16>,
    /// Percent-encoded. It is empty or starts with `/`.
    pub path: String,
    /// Percent-encoded, without the `?`.
    pub query: Option<String>,
}

impl Url {
    /// Reads a URL of any scheme that has a host.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::split(text.trim()).ok_or(Error::Url)
    }

    /// Reads an `http` or `https` URL.
    pub fn parse_http(text: &str) -> Result<Self, Error> {
        let url = Self::parse(text)?;
        if matches!(url.scheme.as_str(), "http" | "https") { Ok(url) } else { Err(Error::Url) }
    }

    fn split(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let is_scheme = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        if !is_scheme || text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        let rest = rest.split('#').next()?;
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        // A password with a bare `/` ends the authority early. Its start is then no port, so it is refused here.
        let (host, port) = host_and_port(server)?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let sendable = |part| utf8_percent_encode(part, UNSENDABLE).to_string();
        Some(Self {
            scheme: scheme.to_ascii_lowercase(),
            login: (!login.is_empty()).then(|| (unescape(user), unescape(password))),
            host,
            port,
            path: sendable(path),
            query: query.map(sendable),
        })
    }

    /// The server, with port 443 for `https` and 80 for `http` if none is written.
    pub fn address(&self) -> Address {
        let default_port = if self.scheme == "https" { 443 } else { 80 };
        Address { host: self.host.clone(), port: self.port.unwrap_or(default_port) }
    }

    /// Scheme, host and port.
    pub fn origin(&self) -> String {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", self.scheme, bracketed(&self.host))
    }

    /// The path and the query, as they stand in a request.
    pub fn target(&self) -> String {
        let path = if self.path.is_empty() { "/" } else { &self.path };
        self.query.as_ref().map_or_else(|| path.into(), |query| format!("{path}?{query}"))
    }

    /// This URL with `/` and `path`, which must be percent-encoded, at the end of its path.
    pub fn join(&self, path: &str) -> Self {
        Self { path: format!("{}/{path}", self.path.trim_end_matches('/')), ..self.clone() }
    }

    /// This URL with one more query parameter.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let query = self.query.get_or_insert_default();
        if !query.is_empty() {
            query.push('&');
        }
        query.push_str(&format!("{}={}", escape(name), escape(value)));
        self
    }
}

/// `text` as one segment of a path, or one value in a query.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// `text` with its percent-encoding undone.
pub fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => {
            let (host, port) = rest.split_once(']')?;
            host.parse::<std::net::Ipv6Addr>().ok()?;
            (host, port)
        }
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c)) {
        return None;
    }
    let port = match port {
        "" | ":" => None,
        _ => Some(port.strip_prefix(':')?.parse().ok()?),
    };
    Some((host.to_ascii_lowercase(), port))
}

fn bracketed(host: &str) -> String {
    if host.contains(':') { format!("[{host}]") } else { host.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_go_takes_can_be_sent() {
        for (text, sent) in [
            ("HTTP://Shop_API:8080", "http://shop_api:8080/"),
            (" http://shop:/a b/é/../%2F#top\n", "http://shop/a%20b/%C3%A9/../%2F"),
            (r#"https://[::1]:9/q?x=up{job="a|b"}&y=1 2"#, "https://[::1]:9/q?x=up%7Bjob=%22a%7Cb%22%7D&y=1%202"),
            ("http://shop?x=a/b@c", "http://shop/?x=a/b@c"),
        ] {
            let url = Url::parse_http(text).unwrap();
            assert_eq!(url.origin() + &url.target(), sent);
            assert!(sent.parse::<http::Uri>().is_ok());
        }
    }

    #[test]
    fn a_password_ends_at_the_last_at_sign() {
        let url = Url::parse("amqp://ann:a@b:c+%2F@queue/").unwrap();
        assert_eq!((url.login, url.host), (Some(("ann".into(), "a@b:c+/".into())), "queue".into()));
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for text in ["shop:80", "http://", "http://a b/", "http://a:x/", "http://a:70000", "http://a/\nb", "ftp://a"] {
            assert!(Url::parse_http(text).is_err(), "{text}");
        }
        for text in ["/run/redis.sock", "::1:6379", "unix:///run/x", "redis"] {
            assert_eq!(Address::parse(text, None), None, "{text}");
        }
    }
}
