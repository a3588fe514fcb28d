//! What the updater keeps during one term as leader. What must outlast the term is stored on the VPAs.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::after;
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_world::{VpaKey, World};

use super::messages::Call;
use crate::plan::{Outcome, Sample, SharedState, Step, VpaState};
use crate::settings::{Settings, UpdateSettings};

/// The most writes that wait for the client's rate limit. More would only grow stale in the queue. Disruptions and urgent
/// changes do not wait there.
pub(super) const WRITE_SLOTS: usize = 16;

#[derive(Clone, Debug)]
pub struct Config {
    pub sizing: Settings,
    pub update: UpdateSettings,
    /// The time between passes.
    pub interval: Duration,
    pub dry_run: bool,
    /// Whether an eviction needs the webhook's Lease to be fresh.
    pub needs_webhook_lease: bool,
    /// The value of `podfit.io/updater-flags`.
    pub flags: String,
}

pub struct Updater {
    pub(super) config: Config,
    pub(super) shared: SharedState,
    pub(super) tracks: HashMap<VpaKey, Box<Track>>,
    /// The VPAs to plan now, at a time, and when a slot is free.
    pub(super) dirty: BTreeSet<VpaKey>,
    pub(super) timers: BTreeSet<(Timestamp, VpaKey)>,
    pub(super) backlog: VecDeque<VpaKey>,
    /// The VPAs that the pass under way has yet to plan.
    pub(super) rest_of_pass: Option<VecDeque<VpaKey>>,
    pub(super) kubernetes_minor: Option<u32>,
    pub(super) webhook: Reading<Option<String>>,
    /// By namespace, and then by pod name.
    pub(super) usage: HashMap<Box<str>, Reading<HashMap<String, Sample>>>,
    /// The namespaces whose usage is to be read when a read ends, each with whether throttling is of interest.
    pub(super) usage_queue: VecDeque<(Box<str>, bool)>,
    pub(super) reads_under_way: usize,
    pub(super) writes_under_way: usize,
    pub(super) calls: Vec<Call>,
}

/// What is kept about one VPA between plans.
pub(super) struct Track {
    pub uid: Option<String>,
    pub state: VpaState,
    /// What the VPA's annotations are known to hold.
    pub stored: VpaState,
    pub has_flags: bool,
    pub storing: Option<Storing>,
    /// The steps that wait until `state` is stored.
    pub waiting: Vec<(Arc<Pod>, Step)>,
    pub is_writing_conditions: bool,
    pub is_holding: bool,
    pub in_backlog: bool,
    pub timer: Option<Timestamp>,
}

/// A write of the annotations that is under way. There is one at a time, so that they stay in order.
pub(super) struct Storing {
    pub vpa: Arc<Vpa>,
    pub state: Box<VpaState>,
    /// The steps that go when it has succeeded.
    pub steps: Vec<(Arc<Pod>, Step)>,
}

/// Something that is read only when a plan needs it.
#[derive(Default)]
pub(super) struct Reading<T> {
    pub value: T,
    pub taken_at: Option<Timestamp>,
    pub asked_at: Option<Timestamp>,
    /// The VPAs to plan again when it comes.
    pub waiting: BTreeSet<VpaKey>,
}

impl<T> Reading<T> {
    /// A reading from the future is a sign that the clock stepped back, and is not fresh.
    pub fn is_within(&self, age: Duration, now: Timestamp) -> bool {
        self.taken_at.is_some_and(|at| (at..after(at, age)).contains(&now))
    }

    /// Returns whether the call has yet to be made.
    pub fn ask(&mut self, now: Timestamp) -> bool {
        let is_first = self.asked_at.is_none();
        self.asked_at.get_or_insert(now);
        is_first
    }

    pub fn finish(&mut self, value: T, now: Timestamp) -> BTreeSet<VpaKey> {
        std::mem::replace(self, Self { value, taken_at: Some(now), asked_at: None, waiting: BTreeSet::new() }).waiting
    }
}

impl Updater {
    pub fn new(config: Config, world: &World, now: Timestamp) -> Self {
        let mut shared = SharedState::default();
        for vpa in world.vpas().filter(|vpa| VpaState::read(vpa).is_backing_off(now)) {
            shared.record(vpa, &Outcome::NotSized(String::new()), now);
        }
        Self {
            config,
            shared,
            tracks: HashMap::new(),
            dirty: BTreeSet::new(),
            timers: BTreeSet::new(),
            backlog: VecDeque::new(),
            rest_of_pass: None,
            kubernetes_minor: None,
            webhook: Reading::default(),
            usage: HashMap::new(),
            usage_queue: VecDeque::new(),
            reads_under_way: 0,
            writes_under_way: 0,
            calls: Vec::new(),
        }
    }

    /// When [`Self::on`] should be called again even if no event comes.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether [`Self::on`] should be called again at once, to go on with a pass.
    pub fn is_in_pass(&self) -> bool {
        self.rest_of_pass.is_some()
    }

    /// Plans the VPA again after this delay, or after the interval if that is shorter.
    pub(super) fn plan_in(&mut self, key: &VpaKey, delay: Duration, now: Timestamp) {
        let Some(track) = self.tracks.get_mut(key) else { return };
        let at = after(now, delay.min(self.config.interval).max(Duration::from_millis(10)));
        if track.timer.is_some_and(|timer| now < timer && timer <= at) {
            return;
        }
        if let Some(earlier) = track.timer.replace(at) {
            self.timers.remove(&(earlier, key.clone()));
        }
        self.timers.insert((at, key.clone()));
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.writes_under_way < WRITE_SLOTS
    }

    pub(super) fn write(&mut self, call: Call) {
        self.writes_under_way += 1;
        self.calls.push(call);
    }
}
