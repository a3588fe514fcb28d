//! The command line.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use podfit_api::Amount;
use podfit_api::duration::parse_positive;
use podfit_cluster::flags::{Common, Features, Program, Scope};
use podfit_cluster::webhook_lease;
use podfit_sizing::Settings;

/// Certificate files are always reloaded.
pub const PROGRAM: Program = Program { address: ":8944", lease: None, ignored: &["reload-cert"] };

/// Where upstream's manifests mount the serving certificate.
pub const DEFAULT_CERTIFICATE: &str = "/etc/tls-certs/serverCert.pem";

#[derive(Parser, Debug)]
#[command(version, about, next_help_heading = "Server")]
pub struct Flags {
    /// The IP address on which admission reviews are served; :: is all, IPv4 and IPv6
    #[arg(long, value_name = "IP", default_value = "::")]
    pub bind_address: IpAddr,
    /// The port on which admission reviews are served
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    #[command(flatten)]
    pub tls: Tls,
    #[command(flatten)]
    pub registration: Registration,
    #[command(flatten)]
    pub lease: StatusLease,
    #[command(flatten)]
    sizing: Settings,
    /// The most CPU that a start-up boost may give a container; no limit if 0
    #[arg(long, value_name = "QUANTITY", help_heading = "Sizing")]
    max_allowed_cpu_boost: Option<Amount>,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    features: Features,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "TLS")]
pub struct Tls {
    /// The serving certificate, reloaded when it changes; if the default is not there, podfit issues its own
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CERTIFICATE)]
    pub tls_cert_file: PathBuf,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE", default_value = "/etc/tls-certs/serverKey.pem")]
    pub tls_private_key: PathBuf,
    /// The authority behind --tls-cert-file, for the registration's caBundle
    #[arg(long, value_name = "FILE", default_value = "/etc/tls-certs/caCert.pem")]
    pub client_ca_file: PathBuf,
    /// The Secret in $NAMESPACE through which replicas share podfit's own authority
    #[arg(long, value_name = "NAME", default_value = "podfit-webhook-certs", value_parser = name)]
    pub tls_secret: String,
    /// How long podfit's own certificates last; they are renewed after two thirds of it
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = lifetime)]
    pub tls_lifetime: Duration,
    /// The oldest TLS version to accept
    #[arg(long, value_name = "VERSION", default_value = "tls1_2")]
    pub min_tls_version: TlsVersion,
    /// The TLS 1.2 cipher suites to accept, by IANA name, separated by commas or colons; all if empty
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true)]
    pub tls_ciphers: String,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum TlsVersion {
    #[value(name = "tls1_2", alias = "")]
    Tls12,
    #[value(name = "tls1_3")]
    Tls13,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Registration")]
pub struct Registration {
    /// Write the MutatingWebhookConfiguration vpa-webhook-config, and keep it so
    #[arg(long, default_value_t = true)]
    pub register_webhook: bool,
    /// The Service in $NAMESPACE whose port 443 leads here
    #[arg(long, value_name = "NAME", default_value = "vpa-webhook", value_parser = name)]
    pub webhook_service: String,
    /// Have the API server call --webhook-address and --webhook-port, not the Service
    #[arg(long)]
    pub register_by_url: bool,
    /// With --register-by-url: the host, such as https://10.0.0.7
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    pub webhook_address: String,
    /// With --register-by-url: the port
    #[arg(long, value_name = "PORT", default_value = "", hide_default_value = true)]
    pub webhook_port: String,
    /// How long the API server waits for an answer, from 1 to 30
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u8).range(1..=30))]
    pub webhook_timeout_seconds: u8,
    /// Have the API server refuse pods and VPAs while it cannot reach the webhook
    #[arg(long)]
    pub webhook_failure_policy_fail: bool,
    /// Labels for the registration, as key:value,…
    #[arg(long, value_name = "LABELS", default_value = "", hide_default_value = true, value_parser = labels)]
    pub webhook_labels: BTreeMap<String, String>,
    /// A ClusterRole that owns the registration, so that the two are deleted together; none if empty
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub registration_owner: String,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Status Lease")]
pub struct StatusLease {
    /// The Lease that tells the updater that new pods are being sized
    #[arg(long, value_name = "NAME", default_value = webhook_lease::DEFAULT_NAME, value_parser = name)]
    pub status_lease_name: String,
    /// Its namespace, if not $NAMESPACE
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub status_lease_namespace: String,
    /// How often it is renewed, and the certificate and the registration are checked
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive)]
    pub status_lease_update_interval: Duration,
}

impl Flags {
    pub fn sizing(&self) -> Settings {
        let max_cpu_boost = self.max_allowed_cpu_boost.filter(|most| *most > Amount::ZERO);
        Settings { max_cpu_boost, gates: self.features.gates(), ..self.sizing.clone() }
    }
}

impl AsRef<Common> for Flags {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    podfit_cluster::is_object_name(text).then(|| text.into()).ok_or("a name has letters, digits, '-' and '.'")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let sensible = Duration::from_secs(15)..=Duration::from_secs(36_500 * 86_400);
    Some(parse_positive(text)?).filter(|life| sensible.contains(life)).ok_or_else(|| "choose from 15s to 36500d".into())
}

/// A container's `args` pass through no shell, so quotes that were written around the value are still there.
fn labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    let labels = text.trim().trim_matches(['"', '\'']).split(',').filter(|label| !label.trim().is_empty());
    labels
        .map(|label| match label.split_once([':', '=']) {
            Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.trim().into())),
            _ => Err(format!("write {label:?} as key:value")),
        })
        .collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn parse(words: &[&str]) -> Result<Flags, clap::Error> {
        podfit_cluster::flags::try_parse(PROGRAM, [&["podfit-webhook"], words].concat()).map(|(flags, _)| flags)
    }

    #[test]
    fn labels_read_the_same_however_they_are_written() {
        let read = |text| parse(&["--webhook-labels", text]).map(|flags| flags.registration.webhook_labels);
        for text in ["\"a:1,b:2\"", " a: 1, b: 2,", "a=1,b=2"] {
            assert_eq!(read(text).unwrap(), read("a:1,b:2").unwrap());
        }
        assert!(read("a").unwrap_err().to_string().contains("key:value"));
    }
}
