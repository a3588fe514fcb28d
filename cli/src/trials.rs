//! The smaller sizes that are on trial for a VPA, and those that were taken back, in words.

use jiff::Timestamp;
use podfit_api::duration::{elapsed, readable};
use podfit_api::vpa::Vpa;
use podfit_api::{Resource, Resources};
use podfit_sizing::trial::{KnownSizes, Sign};

use crate::health::boost_remedy;

/// For each trial: "pod web-1 has had app at a memory limit of 512Mi for 3m of 10m".
pub fn under_way(vpa: &Vpa, now: Timestamp) -> Vec<String> {
    let sizes = KnownSizes::read(vpa);
    let period = readable(sizes.trial_period());
    let trials = sizes.trials().map(|(record, trial)| {
        let (container, limits) = (&record.container, limits(&trial.limits));
        match &trial.pod {
            Some(pod) => format!(
                "pod {pod} has run {container} with {limits} for {}, and must stay healthy for {period}",
                readable(elapsed(trial.since, now))
            ),
            None => format!("one pod is about to try {container} with {limits} for {period}"),
        }
    });
    trials.collect()
}

/// For each size that failed: what happened, and the floor that follows from it.
pub fn failures(vpa: &Vpa, now: Timestamp) -> Vec<String> {
    let sizes = KnownSizes::read(vpa);
    let failures = sizes.failures().map(|(record, failure)| {
        let ago = readable(elapsed(failure.at, now));
        format!("{ago} ago, {}, so {} keeps {}", failure.cause(), record.container, failure.floor())
    });
    failures.collect()
}

/// For each container that podfit has lowered: the smallest size at which it has started and stayed healthy.
pub fn known_to_work(vpa: &Vpa) -> Vec<String> {
    let sizes = KnownSizes::read(vpa);
    let records = sizes.trials().map(|(record, _)| record).chain(sizes.failures().map(|(record, _)| record));
    let mut lines: Vec<_> =
        records.map(|record| format!("{} with {}", record.container, limits(&record.works))).collect();
    lines.sort();
    lines.dedup();
    lines
}

/// How to get a lower CPU limit after all, if one was taken back because a container could not start with it.
pub fn starved_start(vpa: &Vpa) -> Option<String> {
    let sizes = KnownSizes::read(vpa);
    let (record, failure) = sizes.failures().find(|(_, failure)| {
        failure.resource == Resource::Cpu && matches!(failure.sign, Sign::SlowStart | Sign::Restart)
    })?;
    let remedy = boost_remedy(vpa, &record.container, failure.back_to.limit(Resource::Cpu)?);
    Some(format!("{remedy}: {} may need more CPU to start than to run", record.container))
}

/// "a cpu limit of 150m and a memory limit of 512Mi".
fn limits(size: &Resources) -> String {
    let each = Resource::ALL.into_iter().filter_map(|r| Some(format!("a {r} limit of {}", r.readable(size.limit(r)?))));
    let each: Vec<_> = each.collect();
    if each.is_empty() { "no limits".into() } else { each.join(" and ") }
}
