//! A trigger's settings: strings that people type, read into values or into a message that names the key.
//!
//! A setting comes from the trigger's metadata, from its authentication, or from a variable of the scaled container.
//! Values are trimmed, and an empty one is absent. Only a value from the metadata is ever quoted.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use jiff::SignedDuration;
use podfit_net::tls::Tls;
use podfit_net::url::{Address, Url};

use crate::inputs::{Inputs, PodIdentity};
use crate::reading::Metric;

/// The end of a metadata key whose value names a variable.
pub const FROM_ENV: &str = "FromEnv";

/// The default time for one HTTP request to Prometheus or an application, as in KEDA.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// The default time for a read that may need a login or several requests.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a setting may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// The metadata key of that name.
    Meta,
    /// The authentication's parameter of that name.
    Auth,
    /// The variable that the metadata key `<name>FromEnv` names.
    Env,
}

/// The trigger cannot be defined until its inputs have been looked up.
#[derive(Debug, thiserror::Error)]
#[error("its settings are not known yet")]
pub(crate) struct Pending;

/// The settings of one trigger.
pub struct Settings<'a> {
    /// The object's namespace. It is empty until the inputs have been looked up.
    pub(crate) namespace: &'a str,
    metadata: &'a BTreeMap<String, String>,
    /// `None` until they have been looked up.
    inputs: Option<&'a Inputs>,
    has_authentication: bool,
    unread: RefCell<BTreeSet<&'a str>>,
    /// Whether something was asked for that the inputs might hold.
    awaits_inputs: Cell<bool>,
}

impl<'a> Settings<'a> {
    /// Settings whose inputs have not been looked up.
    pub fn unresolved(metadata: &'a BTreeMap<String, String>, has_authentication: bool) -> Self {
        let unread = RefCell::new(metadata.keys().map(String::as_str).collect());
        Self { namespace: "", metadata, inputs: None, has_authentication, unread, awaits_inputs: Cell::new(false) }
    }

    pub(crate) fn resolved(namespace: &'a str, metadata: &'a BTreeMap<String, String>, inputs: &'a Inputs) -> Self {
        Self { namespace, inputs: Some(inputs), ..Self::unresolved(metadata, false) }
    }

    /// The metadata keys that nothing has asked for.
    pub fn unread(&self) -> Vec<String> {
        self.unread.borrow().iter().map(|key| (*key).to_owned()).collect()
    }

    /// A setting that can only be in the metadata.
    pub fn get(&self, key: &'a str) -> Setting<'a> {
        self.find(key, &[Place::Meta])
    }

    /// A setting that can only be in the authentication.
    pub(crate) fn parameter(&self, key: &'a str) -> Setting<'a> {
        self.find(key, &[Place::Auth])
    }

    /// A setting from the first of `places` that has it.
    pub(crate) fn find(&self, key: &'a str, places: &'a [Place]) -> Setting<'a> {
        let values: Vec<_> = places.iter().filter_map(|place| Some((*place, self.value(key, *place)?))).collect();
        let pending = places != [Place::Meta] && self.awaits_inputs.get();
        Setting { key, places, found: values.first().copied(), pending }
    }

    fn value(&self, key: &str, place: Place) -> Option<&'a str> {
        let value = match place {
            Place::Meta => {
                self.unread.borrow_mut().remove(key);
                self.metadata.get(key)
            }
            Place::Auth => self.authentication()?.parameters.get(key),
            Place::Env => {
                let variable = self.value(&format!("{key}{FROM_ENV}"), Place::Meta)?;
                if self.inputs.is_none() {
                    self.awaits_inputs.set(true);
                }
                self.inputs?.environment.get(variable)
            }
        };
        value.map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn authentication(&self) -> Option<&'a Inputs> {
        if self.has_authentication {
            self.awaits_inputs.set(true);
        }
        self.inputs
    }

    pub(crate) fn identity(&self) -> Option<&'a PodIdentity> {
        self.authentication()?.identity.as_ref()
    }

    /// The error for something that is absent, unless the inputs may still bring it.
    pub(crate) fn missing(&self, message: &str) -> Error {
        if self.awaits_inputs.get() { Pending.into() } else { anyhow!("{message}") }
    }

    /// All the metadata, with each `…FromEnv` key's value replaced by its variable's.
    pub(crate) fn everything(&self) -> BTreeMap<String, String> {
        let entry = |(key, value): (&String, &'a String)| {
            self.unread.borrow_mut().remove(key.as_str());
            let value = key.strip_suffix(FROM_ENV).map_or(Some(value.as_str()), |key| self.value(key, Place::Env))?;
            Some((key.clone(), value.to_owned()))
        };
        self.metadata.iter().filter_map(entry).collect()
    }

    /// The metric whose target and activation threshold are under these two keys.
    pub(crate) fn metric(
        &self,
        suffix: String,
        keys: [&'a str; 2],
        default_target: Option<f64>,
    ) -> Result<Option<Metric>> {
        let target = self.get(keys[0]).number()?.or(default_target);
        Ok(Some(Metric { suffix, target, activation: self.get(keys[1]).number_or(0.0)? }))
    }

    /// `timeout`: a duration, or milliseconds.
    pub(crate) fn timeout(&self, default: Duration) -> Result<Duration> {
        let timeout = self.get("timeout").read("write 5s, or milliseconds, up to 1m", |text| {
            let timeout = text.parse().map(Duration::from_millis).ok().or_else(|| duration(text))?;
            (timeout <= LONGEST_TIMEOUT).then_some(timeout)
        })?;
        Ok(timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(default))
    }

    /// `unsafeSsl`, and the parameters `ca`, `cert` and `key`.
    pub(crate) fn tls(&self) -> Result<Tls> {
        self.tls_from(["ca", "cert", "key"])
    }

    /// The same, for a trigger that has other names for the three parameters.
    pub(crate) fn tls_from(&self, names: [&'a str; 3]) -> Result<Tls> {
        let insecure = self.get("unsafeSsl").flag(false)?;
        self.parameter("keyPassword").refuse("store the key unencrypted in the Secret")?;
        let [ca, certificate, key] = names.map(|name| self.parameter(name).text().map(Vec::from));
        ensure!(certificate.is_some() == key.is_some(), "the parameters {} and {} go together", names[1], names[2]);
        Ok(Tls { ca, identity: certificate.zip(key), insecure })
    }
}

/// One setting, which may be absent.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    key: &'a str,
    places: &'a [Place],
    found: Option<(Place, &'a str)>,
    /// Whether the inputs may still bring it, or something that makes it needless.
    pending: bool,
}

impl<'a> Setting<'a> {
    /// Its value, if it has one.
    pub fn text(self) -> Option<&'a str> {
        self.found.map(|(_, text)| text)
    }

    pub(crate) fn owned(self) -> Option<String> {
        self.text().map(Into::into)
    }

    /// This setting, or else the same one under another name.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.found.is_none() && other.found.is_some() { other } else { Self { pending: other.pending, ..self } }
    }

    /// Its value, which it must have.
    pub fn required(self) -> Result<&'a str> {
        self.text().ok_or_else(|| self.absent())
    }

    /// The same, for a value that nothing else depends on. Until the inputs are known it is empty, so that the rest of
    /// the trigger can be checked.
    pub(crate) fn credential(self) -> Result<String> {
        if self.pending { Ok(self.owned().unwrap_or_default()) } else { self.required().map(Into::into) }
    }

    fn absent(self) -> Error {
        if self.pending {
            return Pending.into();
        }
        match self.places {
            [place] => anyhow!("{} is missing", self.name(*place)),
            places => {
                let names: Vec<_> = places.iter().map(|place| self.name(*place)).collect();
                anyhow!("{} is missing or empty; it can come from {}", self.key, names.join(", or "))
            }
        }
    }

    fn name(self, place: Place) -> String {
        match place {
            Place::Meta => format!("metadata.{}", self.key),
            Place::Auth => format!("the authentication's parameter {}", self.key),
            Place::Env => format!("the container's variable that metadata.{}{FROM_ENV} names", self.key),
        }
    }

    /// Its value as `parse` reads it. `hint` says what to write instead of a value that it refuses.
    pub(crate) fn read<T>(self, hint: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>> {
        let Some((place, text)) = self.found else { return Ok(None) };
        match (parse(text), place) {
            (Some(value), _) => Ok(Some(value)),
            (None, Place::Meta) => bail!("{} is {text:?}; {hint}", self.name(place)),
            (None, _) => bail!("{} is not valid; {hint}", self.name(place)),
        }
    }

    /// The same for a value that it must have, and that is never quoted because it may hold a credential.
    pub(crate) fn read_secret<T>(self, form: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let (place, text) = self.found.ok_or_else(|| self.absent())?;
        parse(text).with_context(|| format!("{} is not {form}", self.name(place)))
    }

    /// Fails if it is set.
    pub(crate) fn refuse(self, remedy: &str) -> Result<()> {
        self.found.map_or(Ok(()), |(place, _)| bail!("{} is not supported; {remedy}", self.name(place)))
    }

    /// A finite number.
    pub(crate) fn number(self) -> Result<Option<f64>> {
        self.read("write a number like 1500 or 0.5", |text| number(text).ok())
    }

    /// A finite number, or `default`.
    pub(crate) fn number_or(self, default: f64) -> Result<f64> {
        Ok(self.number()?.unwrap_or(default))
    }

    /// A whole number that is not negative, or `default`.
    pub(crate) fn count(self, default: u32) -> Result<u32> {
        Ok(self.read("write a whole number", |text| text.parse().ok())?.unwrap_or(default))
    }

    /// A boolean in any of Go's spellings, or `default`.
    pub(crate) fn flag(self, default: bool) -> Result<bool> {
        Ok(self.read("write true or false", boolean)?.unwrap_or(default))
    }

    /// One of `choices`, of which the first is the default.
    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let position = |text: &str| names.iter().position(|name| name.eq_ignore_ascii_case(text));
        Ok(choices[self.read(&format!("supported: {}", names.join(", ")), position)?.unwrap_or(0)].1)
    }

    /// `enable` or `disable`.
    pub(crate) fn is_enabled(self) -> Result<bool> {
        self.choice(&[("disable", false), ("enable", true)])
    }

    /// Its entries between `separator`s.
    pub(crate) fn list(self, separator: char) -> Vec<&'a str> {
        self.text().unwrap_or_default().split(separator).map(str::trim).filter(|entry| !entry.is_empty()).collect()
    }

    /// A list such as `k=v,k=v`.
    pub(crate) fn pairs(self) -> Result<Vec<(String, String)>> {
        if self.found.is_none() {
            return Ok(Vec::new());
        }
        let pair = |entry: &str| entry.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
        self.read_secret("a list such as name=value,name=value", |_| self.list(',').into_iter().map(pair).collect())
    }

    /// An HTTP or HTTPS address, which it must have.
    pub(crate) fn url(self) -> Result<Url> {
        self.read_secret("an address such as http://host:port/path", |text| Url::parse_http(text).ok())
    }

    /// One or more `host:port`, which it must have.
    pub(crate) fn addresses(self, default_port: Option<u16>) -> Result<Vec<Address>> {
        self.read_secret("host:port, or several of them with commas", |_| {
            let addresses = self.list(',').into_iter().map(|entry| Address::parse(entry, default_port));
            addresses.collect::<Option<Vec<_>>>().filter(|addresses| !addresses.is_empty())
        })
    }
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

/// Reads a duration such as `1m30s`.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::Place::{Auth, Env, Meta};
    use super::*;
    use crate::tests::map;

    fn with<T>(key: &str, value: &str, read: impl FnOnce(&Settings) -> Result<T>) -> Result<T, String> {
        read(&Settings::unresolved(&map(&[(key, value)]), false)).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn padding_is_dropped_and_a_blank_is_absent() {
        assert_eq!(with("threshold", " 1.5\n", |settings| settings.get("threshold").number()), Ok(Some(1.5)));
        assert_eq!(with("threshold", " ", |settings| settings.get("threshold").number()), Ok(None));
        assert_eq!(with("unsafeSsl", "True", |settings| settings.get("unsafeSsl").flag(false)), Ok(true));
    }

    #[test]
    fn an_ambiguous_number_is_refused_with_its_key() {
        for text in ["1,5", "10%", "NaN"] {
            let message = with("threshold", text, |settings| settings.get("threshold").number()).unwrap_err();
            assert!(message.contains("metadata.threshold") && message.contains(text), "{message}");
        }
    }

    #[test]
    fn a_timeout_is_a_duration_or_milliseconds_and_is_bounded() {
        let timeout = |text| with("timeout", text, |settings| settings.timeout(SHORT_TIMEOUT));
        assert_eq!(timeout("1500"), Ok(Duration::from_millis(1500)));
        assert_eq!(timeout("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(timeout("-1s").is_err() && timeout("2m").is_err());
    }

    #[test]
    fn a_pair_keeps_an_equals_sign_in_its_value() {
        let pairs = with("customHeaders", "X-Org = a, Key=YQ==,", |settings| settings.get("customHeaders").pairs());
        assert_eq!(pairs, Ok(vec![("X-Org".into(), "a".into()), ("Key".into(), "YQ==".into())]));
    }

    #[test]
    fn the_first_place_wins_and_only_metadata_is_quoted() {
        let metadata = map(&[("host", "m"), ("hostFromEnv", "HOST")]);
        let (parameters, environment) = (map(&[("host", "s3cret\n")]), map(&[("HOST", " e ")]));
        let inputs = Inputs { parameters, environment, identity: None };
        let settings = Settings::resolved("shop", &metadata, &inputs);
        assert_eq!(settings.find("host", &[Meta, Auth, Env]).text(), Some("m"));
        assert_eq!(settings.find("host", &[Env, Meta]).text(), Some("e"));
        assert_eq!(settings.parameter("host").text(), Some("s3cret"));
        assert!(!settings.parameter("host").number().unwrap_err().to_string().contains("s3cret"));
        assert!(settings.unread().is_empty());
    }
}
