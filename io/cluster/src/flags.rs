//! The flags that all binaries have, and the reading of a command line as upstream's Go binaries read theirs.

use std::any::TypeId;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Command, Parser};
use podfit_api::duration::parse_positive;
use podfit_api::vpa::Gates;

/// Flags of upstream's logging library and profiler.
const IGNORED_BY_ALL: &[&str] = &[
    "add-dir-header",
    "alsologtostderr",
    "alsologtostderrthreshold",
    "legacy-stderr-threshold-behavior",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "logtostderr",
    "one-output",
    "profiling",
    "skip-headers",
    "skip-log-headers",
    "stderrthreshold",
    "vmodule",
];

/// What sets one binary's common flags apart.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// The default of `--address`.
    pub address: &'static str,
    /// The default of `--leader-elect-resource-name`, if it has [`Election`].
    pub lease: Option<&'static str>,
    /// Upstream's flags that mean nothing here. They are accepted, hidden from `--help`, and logged as ignored.
    pub ignored: &'static [&'static str],
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Process")]
pub struct Common {
    /// Kubeconfig file; without it, the pod's ServiceAccount
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true, value_parser = |text: &str| Ok::<_, String>(PathBuf::from(text)))]
    pub kubeconfig: PathBuf,
    /// API calls a second; 0 or less for no limit
    #[arg(long, value_name = "RATE", default_value_t = 50.0)]
    pub kube_api_qps: f64,
    /// API calls that may go at once, above that rate
    #[arg(long, value_name = "COUNT", default_value_t = 100.0)]
    pub kube_api_burst: f64,
    /// Where /metrics, /health-check and /readyz are served
    #[arg(long, value_name = "[HOST]:PORT", value_parser = socket_address, required = false)]
    pub address: SocketAddr,
    /// Log level: 5 and above add debugging detail
    #[arg(short, long, value_name = "LEVEL", default_value_t = 4)]
    pub v: i32,
}

/// The namespaces that a binary serves. The default is all.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Scope")]
pub struct Scope {
    /// Serve only this namespace
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub vpa_object_namespace: String,
    /// Namespaces to leave alone, separated by commas
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true)]
    pub ignored_vpa_object_namespaces: String,
}

impl Scope {
    pub fn only(&self) -> Option<&str> {
        Some(self.vpa_object_namespace.trim()).filter(|name| !name.is_empty())
    }

    pub fn ignored(&self) -> impl Iterator<Item = &str> {
        self.ignored_vpa_object_namespaces.split(',').map(str::trim).filter(|name| !name.is_empty())
    }

    pub fn contains(&self, namespace: &str) -> bool {
        self.only().is_none_or(|only| only == namespace) && self.ignored().all(|ignored| ignored != namespace)
    }

    /// Fails if the flags contradict each other.
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.only().is_none() || self.ignored().next().is_none(),
            "--vpa-object-namespace and --ignored-vpa-object-namespaces exclude each other; drop one"
        );
        let bad = self.only().into_iter().chain(self.ignored()).find(|name| !crate::name::is_object_name(name));
        bad.map_or(Ok(()), |name| Err(anyhow::anyhow!("{name:?} is not a namespace's name")))
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Scope")]
pub struct Features {
    /// Turns features off, as Name=false,…: CPUStartupBoost, InPlace, InPlaceOrRecreate, PerVPAConfig
    #[arg(long = "feature-gates", value_name = "GATES", value_parser = gate_settings, action = ArgAction::Append)]
    settings: Vec<GateSettings>,
}

#[derive(Clone, Debug)]
struct GateSettings(Vec<(String, bool)>);

impl Features {
    /// The gates in force. One that podfit does not know is logged as ignored.
    pub fn gates(&self) -> Gates {
        let mut settings: Vec<_> = self.settings.iter().flat_map(|settings| &settings.0).collect();
        settings.sort_by_key(|(name, _)| !name.starts_with("All"));
        let mut gates = Gates::default();
        for &(ref name, on) in settings {
            match name.as_str() {
                "AllAlpha" => gates = Gates { cpu_startup_boost: on, in_place: on, per_vpa_config: on, ..gates },
                "CPUStartupBoost" => gates.cpu_startup_boost = on,
                "InPlace" => gates.in_place = on,
                "InPlaceOrRecreate" => gates.in_place_or_recreate = on,
                "PerVPAConfig" => gates.per_vpa_config = on,
                _ => tracing::warn!("feature gate {name} means nothing to podfit and is ignored"),
            }
        }
        gates
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Leader election")]
pub struct Election {
    /// Act only while holding a Lease, so that more replicas can stand by
    #[arg(long)]
    pub leader_elect: bool,
    /// How long a standby waits after the last renewal that it saw
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_positive)]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader that cannot renew goes on acting
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_positive)]
    pub leader_elect_retry_period: Duration,
    /// The Lease's name
    #[arg(long, value_name = "NAME", required = false)]
    pub leader_elect_resource_name: String,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    pub leader_elect_resource_namespace: String,
    #[arg(long, hide = true, default_value = "leases", value_parser = ["leases"])]
    leader_elect_resource_lock: String,
}

/// Reads the process's command line, or exits with a message. Also returns the ignored flags that it had.
pub(crate) fn parse<F: Parser>(program: Program) -> (F, Vec<&'static str>) {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    try_parse(program, words).unwrap_or_else(|error| error.exit())
}

/// Reads a command line in any of Go's spellings: `-flag`, `--flag_name`, `--flag=True`, and the last of a repeat wins.
pub fn try_parse<F: Parser>(
    program: Program,
    words: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<(F, Vec<&'static str>), clap::Error> {
    let ignored = || IGNORED_BY_ALL.iter().chain(program.ignored).copied();
    let mut command = F::command()
        .args_override_self(true)
        .max_term_width(120)
        .mut_args(as_go_flag)
        .mut_arg("address", |address| address.default_value(program.address))
        .args(ignored().map(|name| Arg::new(name).long(name).hide(true).num_args(0..=1).allow_negative_numbers(true)));
    if let Some(lease) = program.lease {
        command = command.mut_arg("leader_elect_resource_name", |name| name.default_value(lease));
    }
    let words: Vec<_> = words.into_iter().map(|word| normalized(&command, word.as_ref())).collect();
    let matches = command.try_get_matches_from(words)?;
    Ok((F::from_arg_matches(&matches)?, ignored().filter(|name| matches.contains_id(name)).collect()))
}

fn as_go_flag(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) && arg.get_value_parser().type_id() != TypeId::of::<bool>() {
        return arg.allow_negative_numbers(true);
    }
    let arg =
        if arg.get_default_values().is_empty() { arg.default_value("false").hide_default_value(true) } else { arg };
    (arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true"))
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .hide_possible_values(true)
}

fn normalized(command: &Command, word: &str) -> String {
    let (flag, value) = word.split_at(word.find('=').unwrap_or(word.len()));
    let name = flag.trim_start_matches('-').replace('_', "-");
    let known = flag.starts_with('-') && command.get_arguments().any(|arg| arg.get_long() == Some(&name));
    if known { format!("--{name}{value}") } else { word.into() }
}

/// Reads `:8942`, `127.0.0.1:8942` or `localhost:8942`.
fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.strip_prefix(':') {
        Some(port) => port.parse().ok().map(|port: u16| (Ipv6Addr::UNSPECIFIED, port).into()),
        None => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    address.ok_or_else(|| "write :PORT or HOST:PORT, such as :8942 or 127.0.0.1:8942".into())
}

fn gate_settings(text: &str) -> Result<GateSettings, String> {
    let settings = text.split(',').map(str::trim).filter(|setting| !setting.is_empty()).map(|setting| {
        let parsed =
            setting.split_once('=').and_then(|(name, on)| Some((name, on.trim().to_lowercase().parse().ok()?)));
        parsed
            .map(|(name, on)| (name.trim().into(), on))
            .ok_or_else(|| format!("write {setting:?} as Name=true or Name=false"))
    });
    settings.collect::<Result<_, _>>().map(GateSettings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Parser, Debug)]
    struct Flags {
        #[arg(long, default_value_t = true)]
        on_by_default: bool,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        features: Features,
        #[command(flatten)]
        election: Election,
    }

    fn parse(line: &str) -> Result<(Flags, Vec<&'static str>), clap::Error> {
        try_parse(
            Program { address: ":1", lease: Some("lease"), ignored: &["old"] },
            format!("x {line}").split_whitespace(),
        )
    }

    #[test]
    fn defaults_come_from_the_program() {
        let (flags, ignored) = parse("").unwrap();
        assert_eq!((flags.common.address.port(), flags.election.leader_elect_resource_name.as_str()), (1, "lease"));
        assert!(flags.on_by_default && !flags.election.leader_elect && ignored.is_empty());
    }

    #[test]
    fn a_port_alone_means_both_ip_families() {
        let tried = |line| format!("{:?}", crate::listen_addresses(parse(line).unwrap().0.common.address));
        assert_eq!(tried("--address=:8942"), "[[::]:8942, 0.0.0.0:8942]");
        assert_eq!(tried("--address=[::1]:8942"), "[[::1]:8942]");
    }

    #[test]
    fn go_spellings_are_read() {
        let line =
            "-v=2 --v 6 --on_by_default=False -leader-elect --kube-api-qps -1 --kubeconfig= --logtostderr --old 3";
        let (flags, ignored) = parse(line).unwrap();
        assert_eq!((flags.common.v, flags.common.kube_api_qps), (6, -1.0));
        assert!(!flags.on_by_default && flags.election.leader_elect);
        assert_eq!(ignored, ["logtostderr", "old"]);
        assert!(parse("--no-such-flag").is_err());
    }

    #[test]
    fn a_named_gate_wins_over_all_alpha() {
        let gates = parse("--feature-gates=InPlace=true --feature-gates=AllAlpha=false").unwrap().0.features.gates();
        assert_eq!(gates, Gates { cpu_startup_boost: false, per_vpa_config: false, ..Gates::default() });
    }
}
