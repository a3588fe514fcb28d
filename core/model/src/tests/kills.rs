//! What OOM kills do to the recommendation.

use podfit_api::Resource;

use super::{START, reading};
use crate::{Band, Cause, DAY, HOUR, History, Kill, MEBIBYTE, PodKey, Settings, UnixTime};

const MI: i64 = MEBIBYTE;

fn at_limit(at: UnixTime, request: i64, limit: i64) -> Kill {
    Kill { at, request, cause: Cause::Limit { limit, ratio: (request, limit) } }
}

fn memory(history: &History, now: UnixTime) -> Band {
    history.estimate(Resource::Memory, now, &Settings::default()).unwrap().band
}

/// Twenty pods that peak at `peak` every day from `days.start` to `days.end`.
fn run(history: &mut History, peak: i64, days: std::ops::Range<i64>) {
    for at in (START + days.start * DAY..START + days.end * DAY).step_by(HOUR as usize) {
        for pod in 0..20 {
            history.add_sample(PodKey::of(&format!("web-{pod}")), reading(at, 100, peak), &Settings::default());
        }
    }
}

#[test]
fn the_floor_is_the_request_that_cures_the_kill() {
    let limit = 1024 * MI;
    for (cause, floor) in [
        (Cause::Limit { limit, ratio: (200 * MI, limit) }, 241),
        (Cause::Limit { limit, ratio: (0, limit) }, 1229),
        (Cause::FixedLimit { limit }, 200),
        (Cause::Node { usage: 0 }, 300),
        (Cause::Node { usage: 1000 * MI }, 1200),
    ] {
        let (mut history, settings) = (History::default(), Settings::default());
        history.add_sample(PodKey::of("web"), reading(START, 100, 150 * MI), &settings);
        history.add_kill(PodKey::of("web"), Kill { at: START + 1, request: 200 * MI, cause }, &settings);
        assert_eq!(history.oom_floor(START, &settings).unwrap().request, floor * MI, "{cause:?}");
    }
}

#[test]
fn a_kill_that_the_percentile_misses_holds_the_floor_for_eight_days() {
    let mut history = History::default();
    run(&mut history, 850 * MI, 0..8);
    let killed = START + 8 * DAY;
    history.add_kill(PodKey::of("web-3"), at_limit(killed, 1024 * MI, 1024 * MI), &Settings::default());
    assert_eq!((memory(&history, killed).lower, memory(&history, killed).target), (1229 * MI, 1229 * MI));

    run(&mut history, 850 * MI, 8..16);
    assert_eq!(memory(&history, killed + 8 * DAY - 1).target, 1229 * MI);
    assert!(memory(&history, killed + 8 * DAY).target < 1024 * MI);
}

#[test]
fn a_container_that_is_never_sampled_reaches_its_need_within_six_bumps() {
    let (mut history, settings) = (History::default(), Settings::default());
    let (mut size, mut bumps) = (100 * MI, 0);
    while size < 700 * MI {
        bumps += 1;
        let (pod, kill) = (PodKey::of(&format!("job-{bumps}")), at_limit(START + bumps, size, size));
        assert!(history.add_kill(pod, kill, &settings));
        assert!(!history.add_kill(pod, kill, &settings), "a kill counts once");
        size = memory(&history, START + bumps).target;
    }
    assert!(bumps <= 6, "{bumps}");
    assert_eq!(history.estimate(Resource::Cpu, START, &settings), None);
}

#[test]
fn kills_at_the_same_size_do_not_compound() {
    let mut history = History::default();
    let mut targets = (0..600).map(|kill| {
        let at = START + kill * 432;
        history.add_kill(PodKey::of("web"), at_limit(at, 2048 * MI, 2048 * MI), &Settings::default());
        memory(&history, at).target
    });
    let first = targets.next().unwrap();
    assert!(targets.all(|target| target == first));
}

#[test]
fn a_kill_of_a_smaller_pod_never_lowers_the_floor() {
    let (mut history, settings) = (History::default(), Settings::default());
    history.add_kill(PodKey::of("new"), at_limit(START, 1024 * MI, 1024 * MI), &settings);
    history.add_kill(PodKey::of("old"), at_limit(START + 5, 256 * MI, 256 * MI), &settings);
    assert_eq!(history.oom_floor(START + 5, &settings).unwrap().request, 1229 * MI);
}

#[test]
fn a_first_reading_of_zero_does_not_freeze_the_window() {
    let mut history = History::default();
    for (at, bytes) in [(START, 0), (START + 60, 1 << 30)] {
        history.add_sample(PodKey::of("web"), reading(at, 0, bytes), &Settings::default());
    }
    assert_eq!(memory(&history, START + 60).target, 1_238_659_775);
}
