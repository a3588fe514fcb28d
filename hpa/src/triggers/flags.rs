//! The flags that say where triggers may connect, and as whom.

use std::time::Duration;

use podfit_api::duration::parse_positive;
use podfit_net::dial::{Dialler, Guard};
use podfit_net::proxy::Proxies;
use podfit_triggers::{Network, WorkerIdentity, refuse_link_local};

/// The worker's flags for triggers.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Triggers")]
pub struct TriggerFlags {
    /// Let triggers reach link-local addresses, where clouds serve a node's credentials
    #[arg(long)]
    allow_link_local_triggers: bool,
    /// The namespaces whose triggers may use the worker's cloud identity; * stands for all
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    pod_identity_namespaces: Vec<String>,
    /// Hosts outside the cloud's own domains that may be sent the worker's tokens
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pod_identity_extra_hosts: Vec<String>,
    /// The longest that a trigger's credentials are used before they are looked up again
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_positive)]
    pub(super) trigger_credentials_refresh: Duration,
}

impl TriggerFlags {
    /// The network that these flags and the process's environment describe.
    pub(super) fn network(&self) -> Network {
        let guard: Guard = if self.allow_link_local_triggers { |_| Ok(()) } else { refuse_link_local };
        let variables = std::env::vars_os();
        let variables = variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let identity = WorkerIdentity {
            namespaces: self.pod_identity_namespaces.clone(),
            extra_hosts: self.pod_identity_extra_hosts.clone(),
            environment: variables.collect(),
        };
        Network::new(Dialler::new(guard, Proxies::from_env()), identity)
    }
}
