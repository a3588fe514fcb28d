//! `explain`: from the samples to the target, from the target to a pod's size, and from there to the updater's next step.

mod estimate;

use std::time::Duration;

use podfit_api::Resource;
use podfit_api::duration::readable;
use podfit_api::slim::{Owner, Pod};
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_sizing::plan::{Plan, Step};
use podfit_sizing::{Settings, Sizer, UpdateSettings};

use crate::connection::Connection;
use crate::health::Trouble;
use crate::histories::Saved;
use crate::horizontal::Autoscalers;
use crate::new_pod::NewPod;
use crate::page::{self, Cell, Page, count};
use crate::reference::Reference;
use crate::results::Results;
use crate::row::Row;
use crate::selection::Selection;
use crate::snapshot::{Options, Snapshot};
use crate::state::State;
use crate::{nodes, trials};

/// Shows how each figure came about, and what the updater will do next
#[derive(clap::Args)]
#[command(
    after_help = "The updater's own flags are read from the cluster. Pass one here to see what another value would do."
)]
pub struct Args {
    /// A VPA, hpa/NAME, so/NAME or sj/NAME; or what they scale, such as deploy/web or pod/web-1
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
    // The parsed flags cannot tell a default from a value that was typed, and only the typed ones override the updater's.
    let typed: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let selection = Selection { names: vec![args.name.clone()], selector: None };
    let autoscalers = Autoscalers::list(connection).await;
    let horizontal = autoscalers.selected(&selection.names, None);
    let waiting = nodes::waiting_pod(&args.name, connection).await;
    let options = Options { vpas_are_optional: !horizontal.is_empty() || waiting.is_some(), updater_flags: &typed };
    let mut snapshot = Snapshot::take_with_warnings(connection, options).await?;
    let vpas = match selection.vpas_beside(&autoscalers, &snapshot.world, connection) {
        Err(_) if waiting.is_some() => Vec::new(),
        vpas => vpas?.into_iter().cloned().collect(),
    };
    if let Some(sentence) = waiting {
        page.line(sentence);
    }
    if vpas.iter().any(|vpa| snapshot.needs_scheduling_data(vpa)) {
        snapshot.add_scheduling_data(connection).await;
    }
    for vpa in &vpas {
        page.separate();
        Explanation { args, snapshot: &snapshot, vpa }.write(page)?;
    }
    for summary in &horizontal {
        page.separate();
        summary.explain(page);
    }
    Ok(())
}

struct Explanation<'a> {
    args: &'a Args,
    snapshot: &'a Snapshot,
    vpa: &'a Vpa,
}

impl Explanation<'_> {
    fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        let Self { args, snapshot, vpa } = *self;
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
        let (pods, plan) = (snapshot.pods(vpa), snapshot.plan(vpa));
        let (target, state) = (Owner::from(&vpa.spec.target_ref), State::of(snapshot, vpa, &plan));
        page.styled(page::STRONG, format_args!("VPA {}/{} sizes {target}", vpa.ns(), vpa.name()));
        page.line(format_args!("  Mode {}, {}, {}", vpa.mode(), count(pods.len(), "pod"), state.summary));
        if (pods.is_empty() || vpa.recommendations().is_empty()) && !state.detail.is_empty() {
            page.line(format_args!("  {}", state.detail));
        }
        let results = Results::of(snapshot, &[vpa], None);
        if results.has_changes() {
            page.line(format_args!("  {} {}", results.saved_in_words(), results.cost_in_words()));
        }
        self.health(page, &pods);
        self.trials(page);
        let new_pod = NewPod::of(snapshot, vpa);
        for row in rows.iter().filter(|row| !row.container.is_empty()) {
            self.container(page, row, new_pod.as_ref());
        }
        self.pods(page, &pods, &plan);
        self.conditions(page);
        Ok(())
    }

    fn container(&self, page: &mut Page, row: &Row<'_>, new_pod: Option<&NewPod<'_>>) {
        let (name, policy) = (row.container, self.vpa.policy(row.container));
        page.line("");
        page.styled(page::STRONG, format_args!("Container {name}"));
        if policy.is_off() {
            return page.line("  Its policy has mode Off, so it is left alone.");
        }
        let saved = self.snapshot.histories.get(self.vpa, name);
        page.line(format_args!("  History: {}.", saved.map_or_else(String::from, |saved| self.history(saved))));
        if row.has_thin_history {
            page.styled(page::NOTABLE, "  This is thin history, which may not include the workload's peaks.");
        }
        let saved = saved.ok();
        for resource in Resource::ALL.into_iter().filter(|r| saved.is_some() || row.figures[*r].target.is_some()) {
            page.line("");
            if !policy.controls(resource) {
                page.line(format_args!("  {resource} is not among its policy's controlledResources."));
                continue;
            }
            estimate::write(page, self.snapshot, row, resource, saved);
            if let Some(new_pod) = new_pod {
                self.size(page, new_pod, name, resource);
            }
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

    /// What a new pod gets once LimitRanges, quotas, nodes and the safety rules have been applied to the target.
    fn size(&self, page: &mut Page, new_pod: &NewPod<'_>, name: &str, resource: Resource) {
        if new_pod.is_injected(name) {
            return page.line("  It is added to pods after the webhook has seen them, so it is not sized.");
        }
        let Some(amounts) = new_pod.amounts(name, resource) else { return };
        let settings = &self.snapshot.updaters.flags_for(self.vpa).sizing;
        let applies = Sizer::new(&self.snapshot.world, self.vpa, settings, self.snapshot.now).applies();
        let gets = if applies { "A new pod gets" } else { "If this were applied, a new pod would get" };
        page.line(format_args!("  {gets} {amounts}."));
        for note in new_pod.notes(name, resource) {
            page.styled(page::NOTABLE, format_args!("    {}: {}", note.cap.as_str(), note.rule));
        }
    }

    fn health(&self, page: &mut Page, pods: &[&Pod]) {
        let troubles = Trouble::all(self.vpa, pods, self.snapshot.now);
        if troubles.is_empty() {
            return;
        }
        page.line("");
        page.styled(page::STRONG, "Pods that are not healthy");
        for trouble in &troubles {
            page.styled(page::BAD, format_args!("  {}", trouble.message));
        }
        if let Some(hint) = troubles.iter().find_map(|trouble| trouble.hint.as_ref()) {
            page.line(format_args!("  To fix it, {hint}."));
        }
    }

    fn trials(&self, page: &mut Page) {
        let lines = [
            ("on trial", page::NOTABLE, trials::under_way(self.vpa, self.snapshot.now)),
            ("rolled back", page::BAD, trials::failures(self.vpa, self.snapshot.now)),
            ("known to work", page::GOOD, trials::known_to_work(self.vpa)),
        ];
        let mut rows = Vec::new();
        for (label, style, lines) in lines {
            rows.extend(lines.into_iter().map(|line| vec![Cell(style, label.into()), line.into()]));
        }
        if rows.is_empty() {
            return;
        }
        page.line("");
        page.styled(page::STRONG, "Smaller sizes");
        page.table("  ", &rows);
        if let Some(hint) = trials::starved_start(self.vpa) {
            page.line(format_args!("  To let it start with a lower limit, {hint}."));
        }
    }

    fn pods(&self, page: &mut Page, pods: &[&Pod], plan: &Plan) {
        let settled = match self.vpa.mode() {
            mode @ (UpdateMode::Off | UpdateMode::Initial) if !plan.restores => format!("left alone in mode {mode}"),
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
            if let Some(inactive) = self.snapshot.updaters.inactive(self.vpa) {
                page.styled(page::BAD, format_args!("  Nothing will be done, because {inactive}."));
            }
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
