//! The flags that say where triggers may connect, and as whom.

/// The worker's flags for triggers.
#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Triggers")]
pub struct TriggerFlags {
    /// Let triggers reach link-local addresses, where clouds serve a node's credentials
    #[arg(long)]
    pub(super) allow_link_local_triggers: bool,
}
