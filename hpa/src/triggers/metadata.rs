//! A trigger's `metadata`: strings that people type, read into values or a message that names the key.
//!
//! Values are trimmed, an empty one is absent, and keys that nothing asks for are kept for a warning.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The settings of one trigger.
pub struct Metadata<'a> {
    values: &'a BTreeMap<String, String>,
    unread: RefCell<BTreeSet<&'a str>>,
}

impl<'a> Metadata<'a> {
    /// Settings of which none has been read.
    pub fn new(values: &'a BTreeMap<String, String>) -> Self {
        Self { values, unread: RefCell::new(values.keys().map(String::as_str).collect()) }
    }

    /// The keys that nothing has asked for.
    pub fn unread(&self) -> Vec<&'a str> {
        self.unread.borrow().iter().copied().collect()
    }

    /// The value of `key`, if it has one.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.unread.borrow_mut().remove(key);
        self.values.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The value of `key`, which must have one.
    pub fn required(&self, key: &str) -> Result<&'a str> {
        self.text(key).with_context(|| format!("metadata.{key} is missing"))
    }

    /// An HTTP or HTTPS address. The message omits the text, which may hold a credential.
    pub fn url(&self, key: &str) -> Result<&'a str> {
        let text = self.required(key)?;
        let usable = text.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        ensure!(usable, "metadata.{key} is not an address such as http://host:port/path");
        Ok(text)
    }

    /// A finite number.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.text(key).map(|text| number(text).with_context(|| format!("metadata.{key}"))).transpose()
    }

    /// A boolean in any of Go's spellings.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let parse = |text| boolean(text).with_context(|| format!("metadata.{key} is {text:?}; write true or false"));
        self.text(key).map(parse).transpose()
    }

    /// A list such as `k=v,k=v`. The message omits the text, which may hold a credential.
    pub fn pairs(&self, key: &str) -> Result<Vec<(String, String)>> {
        let entries = self.text(key).unwrap_or_default().split(',').filter(|entry| !entry.trim().is_empty());
        let pair = |entry: &str| match entry.split_once('=') {
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => bail!("metadata.{key} has an entry without \"=\"; write name=value,name=value"),
        };
        entries.map(pair).collect()
    }

    /// `timeout`: a duration, or milliseconds.
    pub fn timeout(&self) -> Result<Duration> {
        let Some(text) = self.text("timeout") else { return Ok(DEFAULT_TIMEOUT) };
        let timeout = text.parse().map(Duration::from_millis).ok();
        let timeout = timeout.or_else(|| podfit_api::duration::parse(text).ok());
        let timeout = timeout.with_context(|| format!("metadata.timeout is {text:?}; write 5s, or milliseconds"))?;
        ensure!(timeout <= LONGEST_TIMEOUT, "metadata.timeout is {text:?}; the longest is {LONGEST_TIMEOUT:?}");
        Ok(if timeout.is_zero() { DEFAULT_TIMEOUT } else { timeout })
    }
}

/// The host and port in `url`.
pub fn server(url: &str) -> String {
    let url = url.parse::<http::Uri>().unwrap_or_default();
    format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or_default())
}

/// Reads a finite decimal number.
pub fn number(text: &str) -> Result<f64> {
    let number = text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    number.with_context(|| format!("{text:?} is not a number; write it like 1500 or 0.5"))
}

/// Reads a boolean in any of Go's spellings.
pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(key: &str, value: &str, read: impl FnOnce(&Metadata) -> Result<T>) -> Result<T, String> {
        read(&Metadata::new(&[(key.to_owned(), value.to_owned())].into())).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn padding_is_dropped_and_a_blank_is_absent() {
        assert_eq!(with("threshold", " 1.5\n", |metadata| metadata.number("threshold")), Ok(Some(1.5)));
        assert_eq!(with("threshold", " ", |metadata| metadata.number("threshold")), Ok(None));
        assert_eq!(with("unsafeSsl", "True", |metadata| metadata.flag("unsafeSsl")), Ok(Some(true)));
    }

    #[test]
    fn an_ambiguous_number_is_refused_with_its_key() {
        for text in ["1,5", "10%", "NaN"] {
            let message = with("threshold", text, |metadata| metadata.number("threshold")).unwrap_err();
            assert!(message.contains("metadata.threshold") && message.contains(text), "{message}");
        }
    }

    #[test]
    fn a_timeout_is_a_duration_or_milliseconds_and_is_bounded() {
        let timeout = |text| with("timeout", text, |metadata| metadata.timeout());
        assert_eq!(timeout("1500"), Ok(Duration::from_millis(1500)));
        assert_eq!(timeout("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(timeout("-1s").is_err() && timeout("2m").is_err());
    }

    #[test]
    fn a_pair_keeps_an_equals_sign_in_its_value() {
        let pairs = with("customHeaders", "X-Org = a, Key=YQ==,", |metadata| metadata.pairs("customHeaders"));
        assert_eq!(pairs, Ok(vec![("X-Org".into(), "a".into()), ("Key".into(), "YQ==".into())]));
    }
}
