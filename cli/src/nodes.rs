//! `nodes`: the node groups, and why each node stays. It shows the report that podfit-nodes stores.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use podfit_cluster::watch::Source;
use podfit_node_groups::report::{GroupReport, NodeReport, NodeState, REPORT_KEY, Report, STATE_CONFIG_MAP};

use crate::connection::Connection;
use crate::page::{self, Cell, Data, Page};
use crate::reference::Reference;

/// Lists the node groups and their nodes, and says why each node stays
#[derive(clap::Args)]
pub struct Args {
    /// Print the report for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Data>,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let report = read(connection).await?;
    if let Some(format) = args.output {
        return page.data(format, &report);
    }
    if let Some(why) = &report.halted {
        page.styled(page::BAD, format_args!("Nothing is scaled: {why}."));
    }
    page.titled_table(report.groups.iter().map(group_row).collect(), true);
    let nodes = report.groups.iter().flat_map(|group| group.nodes.iter().map(move |node| node_row(group, node)));
    let pods =
        report.pods.iter().map(|(pod, what)| vec![("pod that needs room", pod.into()), ("what happens", what.into())]);
    for rows in [nodes.collect::<Vec<_>>(), pods.collect()] {
        if !rows.is_empty() {
            page.separate();
            page.titled_table(rows, true);
        }
    }
    Ok(())
}

/// For `explain`: which group takes this pod, or why none can.
pub async fn waiting_pod(name: &Reference, connection: &Connection) -> Option<String> {
    if name.kind() != Some("Pod") {
        return None;
    }
    let pod = format!("{}/{}", connection.namespace.as_ref()?, name.name());
    let what = read(connection).await.ok()?.pods.remove(&pod)?;
    Some(format!("Pod {pod} needs room: {what}."))
}

/// It looks in all namespaces, or in the chosen one if the user may not.
async fn read(connection: &Connection) -> anyhow::Result<Report> {
    let list = |namespace| {
        let fields = Some(format!("metadata.name={STATE_CONFIG_MAP}"));
        connection.all::<ConfigMap>(Source { fields, ..Source::of::<ConfigMap>(namespace) })
    };
    let found = match list(None).await {
        Ok(found) => found,
        Err(failure) => list(connection.namespace.as_deref())
            .await
            .ok()
            .filter(|found| !found.is_empty())
            .ok_or(failure)
            .context("give podfit's namespace with -n")?,
    };
    let report = found.into_iter().find_map(|state| state.data?.remove(REPORT_KEY));
    let report = report.context("podfit-nodes has written no report; turn it on with the chart's nodes.enabled")?;
    serde_json::from_str(&report).context("cannot read the report of podfit-nodes; use the plugin of the same release")
}

fn group_row(group: &GroupReport) -> Vec<(&'static str, Cell)> {
    let style = if group.healthy && group.back_off.is_none() { page::PLAIN } else { page::BAD };
    let notes = if group.problems.is_empty() { "can grow".into() } else { group.problems.join("; ") };
    vec![
        ("group", Cell::from(&group.name)),
        ("range", format!("{}..{}", group.min, group.max).into()),
        ("target", group.target.into()),
        ("ready", group.counts.ready.into()),
        ("coming", group.upcoming.into()),
        ("notes", Cell(style, notes)),
    ]
}

fn node_row(group: &GroupReport, (name, node): (&String, &NodeReport)) -> Vec<(&'static str, Cell)> {
    let style = if node.state == NodeState::Stays { page::PLAIN } else { page::NOTABLE };
    vec![
        ("node", name.into()),
        ("group", Cell::from(&group.name)),
        ("state", Cell(style, node.state.name().into())),
        ("why", Cell::from(&node.why)),
    ]
}
