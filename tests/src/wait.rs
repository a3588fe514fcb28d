//! Waiting on conditions. Time-outs are generous, because they only decide how soon a failure is reported.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = seconds(120);
const POLL: Duration = Duration::from_millis(100);

/// Shorthand for a duration in seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// What a polled closure may return: a `bool`, or an `Option` whose value the wait hands back.
pub trait Outcome {
    type Value;
    fn reached(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();
    fn reached(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn reached(self) -> Self {
        self
    }
}

fn poll<O: Outcome>(timeout: Duration, mut check: impl FnMut() -> O) -> Option<O::Value> {
    let start = Instant::now();
    loop {
        match check().reached() {
            None if start.elapsed() < timeout => sleep((start.elapsed() / 20).clamp(POLL, 5 * POLL)),
            outcome => return outcome,
        }
    }
}

/// Polls until `check` returns `true` or `Some`, and panics after two minutes.
#[track_caller]
pub fn wait<O: Outcome>(what: &str, check: impl FnMut() -> O) -> O::Value {
    wait_up_to(TIMEOUT, what, check)
}

/// [`wait`] with another time-out.
#[track_caller]
pub fn wait_up_to<O: Outcome>(timeout: Duration, what: &str, check: impl FnMut() -> O) -> O::Value {
    let Some(value) = poll(timeout, check) else { panic!("gave up after {timeout:?} waiting for {what}") };
    value
}

/// Polls until `read` returns `expected`. A failure shows the last value read.
#[track_caller]
pub fn wait_eq<T: PartialEq<E> + Debug, E: Debug>(what: &str, expected: E, mut read: impl FnMut() -> T) {
    if poll(TIMEOUT, || read() == expected).is_none() {
        panic!("gave up after {TIMEOUT:?} waiting for {what} to be {expected:?}; it is {:?}", read());
    }
}

/// Checks that a condition stays true for a while. Prefer [`crate::Component::wait_passes`] and one assertion.
#[track_caller]
pub fn holds(what: &str, period: Duration, mut check: impl FnMut() -> bool) {
    assert!(poll(period, || !check()).is_none(), "it stopped being true that {what}");
}
