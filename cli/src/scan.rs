//! `scan`: what podfit would recommend, from the usage that Prometheus already has. It needs nothing in the cluster.
//!
//! Each workload gets a VPA that exists only in the snapshot, and the recommender's own code fills in its status. The
//! rest is what `get`, `suggest --resources` and `report` do.

mod service_proxy;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use podfit_advice::{ModelFlags, OutputFlags, VpaView, advise};
use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_backfill::{Backfill, BackfillFlags};
use podfit_world::{Kind, Object, VpaKey};

use self::service_proxy::ServiceProxy;
use crate::connection::Connection;
use crate::histories::Saved;
use crate::overview::{Layout, Overview};
use crate::page::{Data, Page, count, notice};
use crate::patches::{self, Templates};
use crate::prices;
use crate::report::{self, Report};
use crate::results::Results;
use crate::snapshot::{Options, Snapshot};
use crate::state::{State, Tone};
use crate::workloads::{Workloads, missing_vpas};

/// How many namespaces are read at once.
const CONCURRENCY: usize = 4;

/// Recommends sizes from the usage in Prometheus. Nothing has to be installed in the cluster
#[derive(clap::Args)]
#[command(mut_arg("model", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    workloads: Workloads,
    /// A Prometheus server with cAdvisor's metrics. The host NAME.NAMESPACE.svc is reached through the API server
    #[arg(long, value_name = "URL")]
    prometheus: String,
    /// patches are as from `suggest --resources`, and html is the page of `report`
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// With -o html, the file to write; - for standard output [default: report.html]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the rows alone, without the header and the totals
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    prices: prices::Flags,
    #[command(flatten)]
    patches: patches::Flags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    rounding: OutputFlags,
    #[command(flatten)]
    backfill: BackfillFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Patches,
    Html,
}

/// A VPA with the status that the recommender would give it, and its containers' histories by name.
type Scanned = (Vpa, Vec<(Box<str>, Saved)>);

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    ensure!(args.out.is_none() || args.output == Format::Html, "--out goes with -o html");
    ensure!(args.model.model.is_none(), "scan has only the histogram model; `kubectl podfit replay` compares the two");
    let backfill = prometheus(args, connection)?;
    let mut templates = Templates::default();
    let keep = |kind, raw: &_| {
        if args.output == Format::Patches {
            templates.keep(kind, raw);
        }
    };
    let options = Options { vpas_are_optional: true, ..Options::default() };
    let mut snapshot = Snapshot::take(connection, options, keep).await?;
    snapshot.warn_of_gaps();

    let vpas = add_blank_vpas(&mut snapshot, args, connection)?;
    ensure!(
        !vpas.is_empty(),
        "there is no workload {}; choose a namespace with -n, or all with -A",
        connection.scope()
    );
    let (scanned, unread) = read(&backfill, &snapshot, &vpas, args).await?;
    ensure!(
        scanned.iter().any(|(_, histories)| !histories.is_empty()),
        "Prometheus has no usage of any workload {}. It must scrape the kubelets' cAdvisor; if it does, check the names \
         of the metrics and labels in --help",
        connection.scope()
    );
    for (vpa, histories) in scanned {
        for (container, saved) in histories {
            snapshot.histories.insert(&vpa, &container, saved);
        }
        apply(&mut snapshot, &vpa)?;
    }

    let vpas: Vec<&Vpa> =
        vpas.iter().filter_map(|vpa| snapshot.world.vpa(&VpaKey::from(vpa))).map(|it| &**it).collect();
    write(args, connection, &snapshot, &vpas, &templates, page)?;
    ensure!(unread == 0, "the usage of {} could not be read, so the totals are too low", count(unread, "namespace"));
    Ok(())
}

fn prometheus(args: &Args, connection: &Connection) -> anyhow::Result<Backfill> {
    let address = args.prometheus.trim();
    let address = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    let (flags, observer) = (args.backfill.clone(), Box::new(|_, _| {}));
    match ServiceProxy::to(&address, &connection.client)? {
        Some(proxy) => Backfill::through(Box::new(proxy), flags, observer),
        None => Backfill::new(&address, flags, observer),
    }
}

/// Gives each chosen workload a VPA without a status, and returns them by namespace and name. A workload that has a VPA
/// keeps its policy and annotations.
fn add_blank_vpas(snapshot: &mut Snapshot, args: &Args, connection: &Connection) -> anyhow::Result<Vec<Vpa>> {
    let workloads = args.workloads.candidates(&snapshot.world, connection)?;
    let mut vpas: Vec<Vpa> =
        workloads.iter().filter_map(|workload| workload.vpas().first().copied()).cloned().collect();
    for manifest in missing_vpas(&workloads, UpdateMode::Off) {
        vpas.push(serde_json::from_value(manifest)?);
    }
    vpas.sort_by(|one, other| (one.ns(), one.name()).cmp(&(other.ns(), other.name())));
    vpas.dedup_by(|one, other| (one.ns(), one.name()) == (other.ns(), other.name()));
    for vpa in &mut vpas {
        vpa.status = None;
        apply(snapshot, vpa)?;
    }
    Ok(vpas)
}

fn apply(snapshot: &mut Snapshot, vpa: &Vpa) -> anyhow::Result<()> {
    snapshot.world.apply(Object::parse(Kind::Vpa, &serde_json::to_string(vpa)?)?);
    Ok(())
}

/// Also returns how many namespaces could not be read. If the first few all fail, the rest are not tried.
async fn read(
    backfill: &Backfill,
    snapshot: &Snapshot,
    vpas: &[Vpa],
    args: &Args,
) -> anyhow::Result<(Vec<Scanned>, usize)> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for vpa in vpas {
        by_namespace.entry(vpa.ns()).or_default().push(vpa);
    }
    let give_up_at = by_namespace.len().min(CONCURRENCY);
    notice(format_args!(
        "Reading the usage of {} in {} from Prometheus.",
        count(vpas.len(), "workload"),
        count(by_namespace.len(), "namespace")
    ));
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} workloads, {elapsed}")?;
    let progress =
        ProgressBar::new(vpas.len() as u64).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    progress.enable_steady_tick(std::time::Duration::from_secs(1));

    let reads = by_namespace
        .iter()
        .map(async |(name, vpas)| (name, vpas.len(), namespace(backfill, snapshot, vpas, args).await));
    let mut reads = futures::stream::iter(reads).buffer_unordered(CONCURRENCY);
    let (mut scanned, mut failures) = (Vec::new(), Vec::new());
    while let Some((name, workloads, result)) = reads.next().await {
        progress.inc(workloads as u64);
        match result {
            Ok(found) => scanned.extend(found),
            Err(error) if scanned.is_empty() && failures.len() + 1 == give_up_at => {
                return Err(error).context("cannot read from Prometheus");
            }
            Err(error) => failures.push(format!("warning: cannot read the usage in namespace {name}: {error:#}")),
        }
    }
    progress.finish_and_clear();
    failures.iter().for_each(notice);
    Ok((scanned, failures.len()))
}

/// Runs the recommender over one namespace's usage.
async fn namespace(
    backfill: &Backfill,
    snapshot: &Snapshot,
    vpas: &[&Vpa],
    args: &Args,
) -> anyhow::Result<Vec<Scanned>> {
    let views: Vec<_> = vpas.iter().map(|vpa| VpaView::new(&snapshot.world, vpa, &args.model)).collect();
    let records = backfill.records(&views, snapshot.now.as_second()).await?;
    let mut scanned = Vec::new();
    for (view, record) in views.iter().zip(records) {
        let advice = advise(view, &record, &args.rounding, None, snapshot.now.as_second());
        let vpa = Vpa { status: advice.status(view, snapshot.now), ..view.vpa.clone() };
        let settings: Vec<_> = record.containers.iter().map(|tracked| view.settings(&tracked.name, &record)).collect();
        let histories = record.containers.into_iter().zip(settings).map(|(tracked, settings)| {
            (tracked.name, Saved { history: tracked.history, settings, has_own_settings: true })
        });
        scanned.push((vpa, histories.filter(|(_, saved)| saved.history.updated().is_some()).collect()));
    }
    Ok(scanned)
}

fn write(
    args: &Args,
    connection: &Connection,
    snapshot: &Snapshot,
    vpas: &[&Vpa],
    templates: &Templates,
    page: &mut Page,
) -> anyhow::Result<()> {
    let prices = args.prices.prices();
    let overview = || Overview::new(snapshot, vpas, |vpa| state(vpa).with_health(snapshot, vpa));
    match args.output {
        Format::Table | Format::Wide => {
            let (wide, headers) = (args.output == Format::Wide, !args.no_headers);
            overview().write(page, Layout { wide, namespaces: connection.namespace.is_none(), headers });
            if headers {
                page.line("");
                Results::of(snapshot, vpas, prices).write_summary(page);
            }
            Ok(())
        }
        Format::Json => page.data(Data::Json, &overview().json(&Results::of(snapshot, vpas, prices))),
        Format::Yaml => page.data(Data::Yaml, &overview().json(&Results::of(snapshot, vpas, prices))),
        Format::Patches => {
            let workloads = args.workloads.candidates(&snapshot.world, connection)?;
            let with_namespace = args.patches.with_namespace(connection, false);
            page.manifests(Data::Yaml, &templates.patches(snapshot, &workloads, with_namespace))
        }
        Format::Html => {
            let mut report =
                Report::new(snapshot, vpas, args.workloads.is_narrowed(), connection.whole_scope(), prices);
            report.is_scan = true;
            report::write(&report, args.out.as_deref().unwrap_or(report::DEFAULT_FILE.as_ref()), page)
        }
    }
}

fn state(vpa: &Vpa) -> State {
    if vpa.status.is_none() {
        State::new(Tone::NeedsAttention, "not read", "the queries for its namespace failed")
    } else if vpa.recommendations().is_empty() {
        State::new(Tone::Idle, "no history", "Prometheus has no usage of its pods")
    } else {
        State::new(Tone::Idle, "scanned", "")
    }
}
