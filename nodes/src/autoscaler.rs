//! The loop: read, plan, store, act, report.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use podfit_cluster::{Events, Leader, Runtime};
use podfit_node_groups::{Action, Expander, Memory, Plan, Priorities, Settings, plan};

use crate::actions::Actor;
use crate::flags::Flags;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::objects::Watched;
use crate::provider::Provider;
use crate::rival::Rival;
use crate::state::State;

const PRIORITIES: &str = "cluster-autoscaler-priority-expander";
/// The pods of one scale-up turn unschedulable one after the other, and are best packed together.
const GATHER: Duration = Duration::from_millis(700);
const WHILE_DRAINING: Duration = Duration::from_secs(2);
const CALLS_AT_ONCE: usize = 10;

pub struct Autoscaler<'a, P> {
    actor: Actor<'a, P>,
    mirror: Mirror,
    rival: Rival,
    priorities: Option<Watched>,
    settings: Settings,
    flags: &'a Flags,
    runtime: &'a Runtime,
    leader: &'a Leader,
    /// What the last pass logged, so that a state that lasts is logged once.
    logged: Vec<String>,
}

impl<'a, P: Provider> Autoscaler<'a, P> {
    pub fn new(provider: P, mirror: Mirror, flags: &'a Flags, runtime: &'a Runtime, leader: &'a Leader) -> Self {
        let settings = flags.settings();
        let has_priorities = settings.expander.contains(&Expander::Priority);
        let actor = Actor {
            provider,
            flags,
            client: &runtime.urgent,
            longest_grace: settings.max_graceful_termination_sec,
            events: Events::new(runtime, "cluster-autoscaler", flags.dry_run),
            metrics: Metrics::register(&runtime.metrics, flags.emit_per_nodegroup_metrics),
        };
        Self {
            priorities: has_priorities.then(|| Watched::start::<ConfigMap>(runtime, &flags.namespace, PRIORITIES)),
            rival: Rival::watch(flags, runtime),
            logged: Vec::new(),
            actor,
            mirror,
            settings,
            flags,
            runtime,
            leader,
        }
    }

    /// Runs passes until the shutdown. Each term starts from what is stored, since another replica may have led since the last.
    pub async fn lead(&mut self) {
        let (runtime, mut stored) = (self.runtime, None);
        runtime.shutdown.run_until_cancelled(self.mirror.listed()).await;
        while !runtime.shutdown.is_cancelled() {
            let (began, mut lines) = (Instant::now(), Vec::new());
            if let Err(error) = self.pass(&mut stored, &mut lines).await {
                let why = format!("{error:#}");
                self.actor.metrics.halted();
                if let Some((state, _)) = &mut stored {
                    // The cause is in the log too.
                    let _ = state.report_halt(why.clone()).await;
                }
                lines.push(format!("nothing is scaled: {why}"));
            }
            lines.iter().filter(|line| !self.logged.contains(line)).for_each(|line| tracing::warn!("{line}"));
            self.logged = lines;
            self.actor.metrics.passed(began.elapsed());
            runtime.health.pass_finished();

            let is_draining = stored.as_ref().is_some_and(|(_, memory)| memory.is_draining());
            let pause =
                if is_draining { WHILE_DRAINING.min(self.flags.scan_interval) } else { self.flags.scan_interval };
            let wanted = async {
                self.mirror.room_needed().await;
                tokio::time::sleep(GATHER).await;
            };
            runtime.shutdown.run_until_cancelled(tokio::time::timeout(pause, wanted)).await;
        }
    }

    pub async fn finish(&self) {
        self.actor.events.flush().await;
        self.actor.provider.close().await;
    }

    /// Adds to `lines` what went wrong without ending the pass.
    async fn pass(&self, stored: &mut Option<(State<'a>, Memory)>, lines: &mut Vec<String>) -> anyhow::Result<()> {
        let (state, memory) = match stored {
            Some(stored) => stored,
            None => stored.insert(State::load(self.flags, self.runtime).await?),
        };
        if !self.flags.dry_run {
            self.rival.check(Timestamp::now())?;
        }
        let groups = self.actor.provider.groups().await.context("cannot read the node groups")?;
        lines.extend(groups.iter().filter_map(|group| Some(format!("group {}: {}", group.id, group.fault.as_ref()?))));
        let priorities = self.read_priorities().unwrap_or_else(|error| {
            lines
                .push(format!("all groups have one priority, as the ConfigMap {PRIORITIES} cannot be read: {error:#}"));
            Priorities::default()
        });
        self.mirror.check()?;

        let (now, mut planned) = (Timestamp::now(), memory.clone());
        let Plan { actions, notices, report, offer } =
            plan(&self.mirror.read(), &groups, &priorities, &self.settings, &mut planned, now);
        self.actor.metrics.show(&report);
        state.remember(&planned).await?;
        *memory = planned;
        notices.into_iter().for_each(|notice| self.actor.announce(notice));
        if self.flags.dry_run {
            memory.forget_actions();
            lines.extend(actions.iter().map(|action| format!("dry run: would {action}")));
        } else {
            self.act(&actions, memory, lines).await;
        }
        let writes = [
            state.remember(memory).await,
            state.offer(offer, now).await,
            state.status(&report, now).await,
            state.report(report).await,
        ];
        lines.extend(writes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
        Ok(())
    }

    async fn act(&self, actions: &[Action], memory: &mut Memory, lines: &mut Vec<String>) {
        let calls = stream::iter(actions).map(async |action| {
            (action, if self.leader.is_leading() { self.actor.carry_out(action).await } else { Ok(false) })
        });
        for (action, outcome) in calls.buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(true) => memory.done(action, Timestamp::now()),
                Ok(false) => {}
                Err(error) => {
                    if let Action::Grow { group, .. } = action {
                        memory.refused(group, format!("{error:#}"), &self.settings, Timestamp::now());
                    }
                    lines.push(format!("cannot {action}: {error:#}"));
                }
            }
        }
    }

    fn read_priorities(&self) -> anyhow::Result<Priorities> {
        let Some(config_map) = self.priorities.as_ref().map(Watched::get) else { return Ok(Priorities::default()) };
        let text =
            config_map["data"]["priorities"].as_str().context("it does not exist, or lacks the key priorities")?;
        Priorities::new(&serde_saphyr::from_str(text)?).map_err(anyhow::Error::msg)
    }
}
