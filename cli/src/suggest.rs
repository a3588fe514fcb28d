//! `suggest`: VPAs for the workloads that have none, or `resources:` patches for those that are sized by hand.

use clap::ValueEnum;
use podfit_api::vpa::UpdateMode;

use crate::connection::Connection;
use crate::page::{Data, Page, notice};
use crate::patches::{self, Templates};
use crate::snapshot::{Options, Snapshot};
use crate::workloads::{Workloads, missing_vpas};

/// Prints a VPA for each workload that has none, for kubectl apply -f -
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workloads: Workloads,
    /// The update mode of the new VPAs
    #[arg(long, value_name = "MODE", default_value = "Off", ignore_case = true, conflicts_with = "resources")]
    mode: Mode,
    /// Print each workload's recommendation as a strategic merge patch instead
    #[arg(long)]
    resources: bool,
    #[command(flatten)]
    patches: patches::Flags,
    /// A stream of YAML documents, or a JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Data,
}

/// The update modes, without the deprecated `Auto`.
#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Mode {
    Off,
    Initial,
    Recreate,
    InPlaceOrRecreate,
    InPlace,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let mut templates = Templates::default();
    let keep = |kind, raw: &_| {
        if args.resources {
            templates.keep(kind, raw);
        }
    };
    let mut snapshot = Snapshot::take(connection, Options::default(), keep).await?;
    if args.resources {
        snapshot.warn_of_gaps();
        snapshot.add_histories(connection).await;
    }
    let workloads = args.workloads.candidates(&snapshot.world, connection)?;
    let manifests = if args.resources {
        templates.patches(&snapshot, &workloads, args.patches.with_namespace(connection, args.output == Data::Json))
    } else {
        missing_vpas(&workloads, args.mode.into())
    };
    if manifests.is_empty() {
        let lack = if args.resources { "has a recommendation" } else { "lacks a VPA" };
        notice(format_args!("No workload {} {lack}.", connection.scope()));
    }
    page.manifests(args.output, &manifests)
}

impl From<Mode> for UpdateMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Off => Self::Off,
            Mode::Initial => Self::Initial,
            Mode::Recreate => Self::Recreate,
            Mode::InPlaceOrRecreate => Self::InPlaceOrRecreate,
            Mode::InPlace => Self::InPlace,
        }
    }
}
