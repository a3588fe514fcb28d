//! One term as leader: feeding events to [`Updater`], and making the calls that it asks for.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::{LocalBoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use podfit_api::duration::elapsed;
use podfit_cluster::Kind;
use podfit_sizing::updater::{Call, Event, Updater};
use podfit_world::VpaKey;
use tokio::time::{Instant, MissedTickBehavior};

use crate::calls;
use crate::context::{Context, watched_kinds};
use crate::report::Report;

/// Watch events that come within this time of each other are planned together.
const BATCH: Duration = Duration::from_millis(20);
/// Nothing is planned until the version of Kubernetes is known, so a first reading that fails does not wait for a pass.
const VERSION_RETRY: Duration = Duration::from_secs(2);
/// How often the watches are asked whether they work, when nothing else happens.
const STALENESS_CHECK: Duration = Duration::from_secs(2);

struct Term<'a> {
    context: &'a Context,
    updater: Updater,
    calls: FuturesUnordered<LocalBoxFuture<'a, Event>>,
    reports: HashMap<VpaKey, Report>,
    stale: Vec<Kind>,
    pass_began: Instant,
}

/// Acts until it is told to stop, and then lets the calls under way end.
pub async fn lead(context: &Context) {
    let Context { runtime, inbox, flags, cache, .. } = context;
    inbox.take();
    let updater = Updater::new(context.config.clone(), &cache.read(), Timestamp::now());
    let mut term = Term {
        context,
        updater,
        calls: FuturesUnordered::new(),
        reports: HashMap::new(),
        stale: Vec::new(),
        pass_began: Instant::now(),
    };
    let mut passes = tokio::time::interval(flags.updater_interval);
    passes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut knows_version = false;
    loop {
        let timer = term.updater.next_timer().map(|at| tokio::time::sleep(elapsed(Timestamp::now(), at)));
        let event = tokio::select! {
            () = runtime.shutdown.cancelled() => break,
            _ = passes.tick() => Some(Event::Pass),
            Some(event) = term.calls.next() => Some(event),
            () = inbox.arrival() => {
                tokio::time::sleep(BATCH).await;
                None
            }
            () = tokio::task::yield_now(), if term.updater.is_in_pass() => None,
            Some(()) = OptionFuture::from(timer) => None,
            () = tokio::time::sleep(STALENESS_CHECK) => None,
        };
        match event {
            Some(Event::Version(Some(_))) => knows_version = true,
            Some(Event::Version(None)) if !knows_version => {
                passes.reset_after(VERSION_RETRY.min(flags.updater_interval))
            }
            _ => {}
        }
        term.step(event);
    }
    while let Some(event) = term.calls.next().await {
        if let Event::Changed { vpa, pod, step, result } = event {
            term.report(Call::Concluded { vpa, pod, step, result: result.map(drop) });
        }
    }
}

impl Term<'_> {
    fn step(&mut self, event: Option<Event>) {
        let context = self.context;
        if !self.updater.is_in_pass() {
            self.pass_began = Instant::now();
        }
        let mut events = context.inbox.take();
        let stale: Vec<_> = context.cache.stale(watched_kinds()).map(|(kind, _)| kind).collect();
        if stale != self.stale {
            self.stale.clone_from(&stale);
            events.push(Event::Stale(stale));
        }
        events.extend(event);
        let calls = self.updater.on(events, &context.cache.read(), Timestamp::now());
        for call in calls {
            if call.is_news() {
                self.report(call);
            } else {
                self.calls.push(calls::make(context, call).boxed_local());
            }
        }
    }

    fn report(&mut self, news: Call) {
        let context = self.context;
        match news {
            Call::Planned { vpa, plan } => self.reports.entry((&*vpa).into()).or_default().update(context, &vpa, &plan),
            Call::Concluded { vpa, pod, step, result } => {
                if let Some(report) = self.reports.get_mut(&(&*vpa).into()) {
                    report.concluded(context, &vpa, &pod, &step, &result);
                }
            }
            Call::Forgotten(key) => {
                if let Some(report) = self.reports.remove(&key) {
                    context.metrics.forget(&report.census);
                }
            }
            _ => {
                context.metrics.census(self.reports.values().map(|report| &report.census));
                context.metrics.pass_took(self.pass_began.elapsed());
                context.runtime.health.pass_finished();
            }
        }
    }
}
