//! The loop: plan what has changed, start the calls, and take in their results.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use podfit_api::duration::elapsed;
use podfit_api::slim::Owner;
use podfit_api::vpa::Vpa;
use podfit_cluster::{Cache, Events, Leader, Runtime, cause};
use podfit_sizing::plan::{Facts, Fleet, Ledger, Outcome, Plan, Reason, Sample, Step};
use tokio::time::{Instant, MissedTickBehavior};

use self::acting::{Done, Journal};
use crate::calls;
use crate::flags::Flags;
use crate::inbox::{Inbox, Key};
use crate::metrics::Metrics;
use crate::report::Report;

mod acting;

/// The most calls that wait for the API's rate limit. More would only grow stale in the queue. Disruptions and cures do
/// not wait there.
const SLOTS: usize = 16;
/// How long a reading of the webhook's Lease, and of a workload's usage, is used before it is taken again.
const LEASE_READING: Duration = Duration::from_secs(5);
const USAGE_READING: Duration = Duration::from_secs(15);
/// Watch events that come within this time of each other are planned together.
const BATCH: Duration = Duration::from_millis(20);
/// The same for changes that concern a whole namespace, which in a busy one never cease.
const NAMESPACE_BATCH: Duration = Duration::from_millis(500);
/// Nothing is planned until the version of Kubernetes is known, so a first reading that fails waits for no pass.
const VERSION_RETRY: Duration = Duration::from_secs(2);

pub struct Context {
    pub flags: Flags,
    pub runtime: Runtime,
    pub cache: Cache,
    pub leader: Leader,
    pub events: Events,
    pub metrics: Metrics,
    pub inbox: Inbox,
}

/// One term as leader. What must outlast it is in the VPAs' ledgers.
pub struct Updater<'a> {
    context: &'a Context,
    fleet: Fleet,
    tracks: HashMap<Key, Track>,
    calls: FuturesUnordered<LocalBoxFuture<'a, Done>>,
    /// VPAs to plan as soon as possible, at a time, and when a slot is free.
    dirty: BTreeSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    backlog: VecDeque<Key>,
    webhook: Reading<Option<String>>,
    kubernetes_minor: Option<u32>,
}

/// What is kept about one VPA between plans.
struct Track {
    uid: Option<String>,
    journal: Rc<Journal>,
    usage: Reading<HashMap<String, Sample>>,
    report: Report,
    timer: Option<Instant>,
    in_backlog: bool,
    writing_status: bool,
}

/// Something that is read only when a plan needs it.
#[derive(Default)]
struct Reading<T> {
    taken: Option<(Instant, T)>,
    /// The VPAs that wait for the reading that is under way.
    waiting: Vec<Key>,
}

impl<T> Reading<T> {
    fn within(&self, age: Duration) -> Option<&T> {
        self.taken.as_ref().filter(|(at, _)| at.elapsed() < age).map(|(_, value)| value)
    }

    /// Returns whether the caller should start the call.
    fn wait(&mut self, key: &Key) -> bool {
        self.waiting.push(key.clone());
        self.waiting.len() == 1
    }

    fn finish(&mut self, value: T) -> Vec<Key> {
        self.taken = Some((Instant::now(), value));
        std::mem::take(&mut self.waiting)
    }
}

impl<'a> Updater<'a> {
    pub fn new(context: &'a Context) -> Self {
        let (mut fleet, now) = (Fleet::default(), Timestamp::now());
        for vpa in context.cache.read().vpas().filter(|vpa| Ledger::read(vpa).is_backing_off(now)) {
            fleet.record(vpa, &Outcome::NotSized(String::new()), now);
        }
        Self {
            context,
            fleet,
            tracks: HashMap::new(),
            calls: FuturesUnordered::new(),
            dirty: BTreeSet::new(),
            timers: BTreeSet::new(),
            backlog: VecDeque::new(),
            webhook: Reading::default(),
            kubernetes_minor: None,
        }
    }

    /// Acts until it is deposed, which drops the calls under way, or told to stop, which lets them end.
    pub async fn lead(mut self) {
        let Context { runtime, leader, inbox, flags, .. } = self.context;
        let mut passes = tokio::time::interval(flags.updater_interval);
        passes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        inbox.take();
        loop {
            let timer = self.timers.first().map(|(at, _)| *at);
            tokio::select! {
                () = runtime.shutdown.cancelled() => break,
                () = leader.deposed() => return self.end_term(),
                _ = passes.tick() => self.pass(),
                Some(done) = self.calls.next() => {
                    if matches!(done, Done::Version(None)) && self.kubernetes_minor.is_none() {
                        passes.reset_after(VERSION_RETRY.min(flags.updater_interval));
                    }
                    self.take_in(done);
                }
                () = inbox.arrival() => tokio::time::sleep(BATCH).await,
                Some(()) = futures::future::OptionFuture::from(timer.map(tokio::time::sleep_until)) => {}
            }
            self.gather();
            while let Some(key) = self.dirty.pop_first() {
                self.update(&key);
            }
            while self.calls.len() < SLOTS
                && let Some(key) = self.backlog.pop_front()
            {
                self.tracks.entry(key.clone()).and_modify(|track| track.in_backlog = false);
                self.update(&key);
            }
        }
        let drain = async {
            while let Some(done) = self.calls.next().await {
                self.take_in(done);
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(10), drain).await;
    }

    fn end_term(self) {
        self.context.metrics.census(std::iter::empty());
    }

    fn pass(&mut self) {
        let (started, context) = (Instant::now(), self.context);
        self.fleet.sweep(&context.flags.update, Timestamp::now());
        let minor = async {
            let minor = podfit_cluster::kubernetes_minor(&context.runtime.urgent).await;
            let warn = |error: &_| {
                tracing::warn!("cannot read the API server's /version, and will at the next pass: {}", cause(error));
            };
            Done::Version(minor.inspect_err(warn).ok())
        };
        self.calls.push(minor.boxed_local());
        if self.kubernetes_minor.is_none() {
            return;
        }
        self.plan_all();
        context.metrics.pass_took(started.elapsed());
    }

    fn plan_all(&mut self) {
        let keys: Vec<_> = self.context.cache.read().vpas().map(|vpa| Key::from(&**vpa)).collect();
        keys.iter().for_each(|key| self.update(key));
        self.context.metrics.census(self.tracks.values().map(|track| &track.report));
        self.context.runtime.health.pass_finished();
    }

    /// Marks the VPAs that news or a timer concerns.
    fn gather(&mut self) {
        let news = self.context.inbox.take();
        for track in news.pardoned.iter().filter_map(|key| self.tracks.get(key)) {
            track.journal.ledger.borrow_mut().pardon();
        }
        self.dirty.extend(news.vpas);
        if !news.namespaces.is_empty() {
            let waits = |track: &Track| track.report.is_holding() || track.journal.ledger.borrow().has_wave();
            let concerned =
                self.tracks.iter().filter(|(key, track)| news.namespaces.contains(&key.namespace) && waits(track));
            for key in concerned.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                self.plan_in(&key, NAMESPACE_BATCH);
            }
        }
        while self.timers.first().is_some_and(|(at, _)| *at <= Instant::now()) {
            self.dirty.extend(self.timers.pop_first().map(|(_, key)| key));
        }
    }

    fn plan_in(&mut self, key: &Key, delay: Duration) {
        let Some(track) = self.tracks.get_mut(key) else { return };
        let at = Instant::now() + delay.min(self.context.flags.updater_interval);
        if track.timer.is_some_and(|timer| timer > Instant::now() && timer <= at) {
            return;
        }
        if let Some(earlier) = track.timer.replace(at) {
            self.timers.remove(&(earlier, key.clone()));
        }
        self.timers.insert((at, key.clone()));
    }

    /// Plans one VPA and starts what the plan asks for.
    fn update(&mut self, key: &Key) {
        let (context, now) = (self.context, Timestamp::now());
        let world = context.cache.read();
        let vpa = world.space(&key.namespace).vpa(&key.name).cloned();
        if let Some(track) =
            self.tracks.get(key).filter(|track| vpa.as_ref().is_none_or(|vpa| vpa.metadata.uid != track.uid))
        {
            context.metrics.forget(&track.report);
            self.tracks.remove(key);
        }
        let (Some(vpa), Some(kubernetes_minor)) = (vpa, self.kubernetes_minor) else { return };
        let track = self.tracks.entry(key.clone()).or_insert_with(|| Track::new(&vpa));
        if !context.cache.is_current() || !context.leader.is_leading() {
            return self.plan_in(key, Duration::from_secs(1));
        }

        let checked = context.flags.webhook.use_admission_controller_status;
        let lease = if checked { self.webhook.within(LEASE_READING) } else { Some(&None) };
        let usage_is_fresh = track.usage.within(USAGE_READING.min(context.flags.updater_interval)).is_some();
        track.usage.taken.take_if(|(at, _)| at.elapsed() > 2 * USAGE_READING);
        let no_usage = HashMap::new();
        let usage = track.usage.taken.as_ref().map_or(&no_usage, |(_, usage)| usage);
        // With no recent reading of the Lease, plan as if it were fresh, to learn whether it matters.
        let webhook_fault = lease.and_then(Option::as_deref);
        let facts = Facts { now, fleet: &self.fleet, usage, webhook_fault, kubernetes_minor };
        let ledger = track.journal.ledger.borrow().clone();
        let plan = podfit_sizing::plan(&world, &vpa, ledger, &context.flags.sizing, &context.flags.update, facts);
        let target = world.space(&key.namespace).workload(&Owner::from(&vpa.spec.target_ref));
        let selector = target.filter(|_| plan.wants_usage).and_then(|workload| workload.selector.clone());
        let lease_is_unread = lease.is_none();
        drop(world);

        let awaits_usage = plan.wants_usage && !usage_is_fresh;
        if awaits_usage && track.usage.waiting.is_empty() && self.calls.len() >= SLOTS {
            self.wait_for_slot(key);
        } else if awaits_usage && track.usage.wait(key) {
            let key = key.clone();
            let read = async move {
                let usage = calls::memory_usage(&context.runtime.client, &key.namespace, selector.as_ref()).await;
                let usage =
                    usage.inspect_err(|error| tracing::warn!("{key}: cannot read its pods' usage: {}", cause(error)));
                Done::Usage(key, usage.unwrap_or_default())
            };
            self.calls.push(read.boxed_local());
        }
        let has = |test: fn(&Step) -> bool| plan.steps.iter().any(|(_, step)| test(step));
        if lease_is_unread && has(|step| matches!(step, Step::Evict { .. })) {
            return self.read_lease(key);
        }
        // A resize now and another when the sample comes would be two where one will do. Only a cure does not wait for it.
        if awaits_usage && !has(Step::is_cure) {
            return;
        }
        self.follow(key, &vpa, plan, now);
    }

    /// A VPA whose usage has just been read goes first, or in a long backlog the reading would be stale by its turn.
    fn wait_for_slot(&mut self, key: &Key) {
        let Some(track) = self.tracks.get_mut(key).filter(|track| !track.in_backlog) else { return };
        track.in_backlog = true;
        match track.usage.within(USAGE_READING) {
            Some(_) => self.backlog.push_front(key.clone()),
            None => self.backlog.push_back(key.clone()),
        }
    }

    fn read_lease(&mut self, key: &Key) {
        let Context { runtime, flags, .. } = self.context;
        if self.webhook.wait(key) {
            let given = flags.webhook.namespace.as_deref().filter(|name| !name.is_empty());
            let namespace = given.or(runtime.namespace.as_deref()).unwrap_or("kube-system");
            self.calls
                .push(calls::webhook_fault(&runtime.urgent, namespace, &flags.webhook).map(Done::Lease).boxed_local());
        }
    }

    fn follow(&mut self, key: &Key, vpa: &Arc<Vpa>, plan: Plan, now: Timestamp) {
        let context = self.context;
        let Some(track) = self.tracks.get_mut(key) else { return };
        track.report.update(context, vpa, &plan);
        if context.flags.dry_run {
            return;
        }
        *track.journal.ledger.borrow_mut() = plan.ledger.clone();
        plan.outcome.iter().for_each(|outcome| self.fleet.record(vpa, outcome, now));
        let recheck = plan.hold().filter(|(_, hold)| hold.reason == Reason::WebhookUnavailable).map(|_| LEASE_READING);
        for delay in plan.wake.map(|wake| elapsed(now, wake)).into_iter().chain(recheck) {
            self.plan_in(key, delay);
        }
        self.act(key, vpa, plan, now);
    }
}

impl Track {
    fn new(vpa: &Vpa) -> Self {
        Self {
            uid: vpa.metadata.uid.clone(),
            journal: Rc::new(Journal::of(vpa)),
            usage: Reading::default(),
            report: Report::default(),
            timer: None,
            in_backlog: false,
            writing_status: false,
        }
    }
}
