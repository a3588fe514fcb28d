//! `explain`: from the samples to the target, from the target to a pod's size, and from there to the updater's next step.

mod estimate;

use std::time::Duration;

use podfit_api::Resource;
use podfit_api::duration::readable;
use podfit_api::slim::{Owner, Pod};
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_sizing::plan::{Plan, Step};
use podfit_sizing::size::{Purpose, Size};
use podfit_sizing::{Settings, Sizer, UpdateSettings};

use crate::checkpoints::{Checkpoints, Saved};
use crate::connection::Connection;
use crate::page::{self, Cell, Page, count};
use crate::row::{Row, State};
use crate::selection::{Reference, Selection};
use crate::snapshot::{Snapshot, applied, is_capped_by_nodes};

/// Shows how each figure came about, and what the updater will do next
#[derive(clap::Args)]
#[command(after_help = "If the updater runs with other flags than the defaults, pass the same ones here.")]
pub struct Args {
    /// A VPA, or what it sizes, such as deploy/web or pod/web-1
    #[arg(value_name = "NAME")]
    name: Reference,
    /// Only this container
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    #[command(flatten)]
    update: UpdateSettings,
    #[command(flatten)]
    sizing: Settings,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let mut snapshot = Snapshot::take_with_warnings(connection).await?;
    let selection = Selection { names: vec![args.name.clone()], selector: None };
    let vpas: Vec<_> = selection.vpas(&snapshot.world, connection)?.into_iter().cloned().collect();
    let is_settled =
        |vpa: &Vpa| snapshot.plan(vpa, &args.sizing, &args.update).steps.iter().all(|(_, step)| *step == Step::Settled);
    if vpas.iter().any(|vpa| is_capped_by_nodes(vpa) || !is_settled(vpa)) {
        snapshot.add_neighbours(connection).await;
    }
    let checkpoints = Checkpoints::list(connection).await;
    for (index, vpa) in vpas.iter().enumerate() {
        if index > 0 {
            page.line("");
        }
        Explanation { args, snapshot: &snapshot, checkpoints: &checkpoints, vpa }.write(page)?;
    }
    Ok(())
}

struct Explanation<'a> {
    args: &'a Args,
    snapshot: &'a Snapshot,
    checkpoints: &'a Checkpoints,
    vpa: &'a Vpa,
}

impl Explanation<'_> {
    fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        let Self { args, snapshot, vpa, .. } = *self;
        let mut rows = Row::all(snapshot, vpa);
        if let Some(wanted) = &args.container {
            let names: Vec<_> = rows.iter().map(|row| row.container).collect();
            anyhow::ensure!(
                names.contains(&&**wanted),
                "there is no container {wanted}; choose from {}",
                names.join(", ")
            );
            rows.retain(|row| row.container == wanted);
        }
        let (pods, plan) = (snapshot.pods(vpa), snapshot.plan(vpa, &args.sizing, &args.update));
        let (target, state) = (Owner::from(&vpa.spec.target_ref), State::of(snapshot, vpa, &plan));
        page.styled(page::STRONG, format_args!("VPA {}/{} sizes {target}", vpa.ns(), vpa.name()));
        page.line(format_args!("  Mode {}, {}, {}", vpa.mode(), count(pods.len(), "pod"), state.summary));
        if (pods.is_empty() || vpa.recommendations().is_empty()) && !state.detail.is_empty() {
            page.line(format_args!("  {}", state.detail));
        }
        let newest = pods.iter().max_by_key(|pod| pod.meta.created);
        let replacement = newest.map(|pod| {
            (*pod, Sizer::new(&snapshot.world, &applied(vpa), &args.sizing, snapshot.now).size(pod, Purpose::Replace))
        });
        for row in rows.iter().filter(|row| !row.container.is_empty()) {
            self.container(page, row, replacement.as_ref());
        }
        self.pods(page, &pods, &plan);
        self.conditions(page);
        Ok(())
    }

    fn container(&self, page: &mut Page, row: &Row<'_>, replacement: Option<&(&Pod, Size)>) {
        let (name, policy) = (row.container, self.vpa.policy(row.container));
        page.line("");
        page.styled(page::STRONG, format_args!("Container {name}"));
        if policy.is_off() {
            return page.line("  Its policy has mode Off, so it is left alone.");
        }
        let saved = self.checkpoints.history(self.vpa, name);
        page.line(format_args!(
            "  History: {}.",
            saved.as_ref().map_or_else(Clone::clone, |saved| self.history(saved))
        ));
        let saved = saved.as_ref().ok();
        for resource in Resource::ALL.into_iter().filter(|r| saved.is_some() || row.figures[*r].target.is_some()) {
            page.line("");
            if !policy.controls(resource) {
                page.line(format_args!("  {resource} is not among its policy's controlledResources."));
                continue;
            }
            estimate::write(page, self.snapshot, row, resource, saved);
            replacement.inspect(|(pod, size)| self.size(page, pod, size, name, resource));
        }
    }

    fn history(&self, saved: &Saved) -> String {
        let seconds = |seconds: i64| readable(Duration::from_secs(seconds.try_into().unwrap_or(0)));
        let Some(span) = saved.history.span() else { return "the checkpoint has no samples".into() };
        let (samples, length) = (count(span.samples as usize, "sample"), seconds(span.last - span.first));
        let age = seconds(self.snapshot.now.as_second() - span.last);
        let caveat = if saved.has_own_settings { "" } else { " (not podfit's, so default flags are assumed)" };
        format!("{samples} over {length}, up to {age} ago, from the checkpoint{caveat}")
    }

    /// What LimitRanges, quotas, nodes and the rest make of the target.
    fn size(&self, page: &mut Page, pod: &Pod, size: &Size, name: &str, resource: Resource) {
        let Some(index) = pod.containers.iter().position(|container| *container.name == *name) else { return };
        if pod.containers[index].injected {
            return page.line("  It is added to pods after the webhook has seen them, so it is not sized.");
        }
        let applies = Sizer::new(&self.snapshot.world, self.vpa, &self.args.sizing, self.snapshot.now).applies();
        let gets = if applies { "A new pod gets" } else { "If this were applied, a new pod would get" };
        let resources = &size.resources[index];
        let limit = resources.limit(resource).map(|limit| format!(", with a limit of {}", resource.readable(limit)));
        let request = resources.requests[resource].map_or("no request".into(), |amount| resource.readable(amount));
        page.line(format_args!("  {gets} {request}{}.", limit.unwrap_or_default()));
        for note in size.notes.iter().filter(|note| (note.container, note.resource) == (index, resource)) {
            page.styled(page::NOTABLE, format_args!("    {:?}: {}", note.cap, note.rule));
        }
    }

    fn pods(&self, page: &mut Page, pods: &[&Pod], plan: &Plan) {
        let settled = match self.vpa.mode() {
            mode @ (UpdateMode::Off | UpdateMode::Initial) => format!("left alone in mode {mode}"),
            _ => Step::Settled.to_string(),
        };
        let planned = plan.steps.iter().map(|(pod, step)| {
            let cell = match step {
                Step::Settled | Step::Mark(_) => Cell::from(&settled),
                Step::Hold(hold) if !hold.reason.is_transient() => Cell(page::BAD, step.to_string()),
                _ => Cell(page::NOTABLE, step.to_string()),
            };
            vec![Cell::from(&pod.meta.name), cell]
        });
        let unscheduled = pods.iter().filter(|pod| pod.node.is_none());
        let unscheduled = unscheduled.map(|pod| vec![Cell::from(&pod.meta.name), "not on a node yet".into()]);
        let mut rows: Vec<_> = planned.chain(unscheduled).collect();
        if rows.len() > 1 && rows.iter().all(|row| row[1].1 == rows[0][1].1) {
            rows = vec![vec![format!("all {} pods", rows.len()).into(), rows[0][1].clone()]];
        }
        if !rows.is_empty() {
            page.line("");
            page.styled(page::STRONG, "The updater's next step");
            page.table("  ", &rows);
        }
    }

    fn conditions(&self, page: &mut Page) {
        let notable = self.vpa.conditions().iter().filter(|it| it.type_ != condition::RECOMMENDATION_PROVIDED);
        let notable = notable.filter(|it| !it.message.is_empty());
        let rows: Vec<_> =
            notable.map(|it| vec![format!("{}={}", it.type_, it.status).into(), Cell::from(&it.message)]).collect();
        if !rows.is_empty() {
            page.line("");
            page.styled(page::STRONG, "What the controllers report");
            page.table("  ", &rows);
        }
    }
}
