//! What a run cost, and how much demand it left unserved.

use jiff::{SignedDuration, Timestamp};

use super::run::{Pods, Row};

/// The result of one run, or the mean result of several.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// The hours that were scored.
    pub hours: f64,
    /// The mean number of pods in that time, starting ones included.
    pub pods: f64,
    /// The demand above the pods that served, as a share of all demand. Demand does not wait in a queue.
    pub unserved: f64,
}

impl Score {
    /// Scores the `counts` that were in force during `rows`. It is `None` if no row comes after the `warm_up`.
    pub fn of(rows: &[Row], counts: &[i32], start_up: SignedDuration, warm_up: SignedDuration) -> Option<Self> {
        let [.., before_last, last] = rows else { return None };
        // The last row is taken to be as long as the one before it.
        let last_end = last.at.checked_add(before_last.length_until(last.at)).ok()?;
        let ends = rows.iter().skip(1).map(|row| row.at).chain([last_end]);
        let mut pods = Pods::new(*counts.first()?);
        let (mut seconds, mut pod_seconds, mut demand, mut unserved) = (0.0, 0.0, 0.0, 0.0);
        for ((row, count), next) in rows.iter().zip(counts).zip(ends) {
            pods.set(*count, row.at, start_up);
            let length = row.length_until(next);
            let shortfall = shortfall(&mut pods, *row, row.at + length);
            if row.at.duration_since(rows[0].at) >= warm_up {
                seconds += length.as_secs_f64();
                pod_seconds += length.as_secs_f64() * f64::from(*count);
                demand += length.as_secs_f64() * row.demand;
                unserved += shortfall;
            }
        }
        let unserved = if demand > 0.0 { unserved / demand } else { 0.0 };
        (seconds > 0.0).then(|| Self { hours: seconds / 3600.0, pods: pod_seconds / seconds, unserved })
    }

    /// The mean of `scores`, in which each counts the same however long it is.
    pub fn mean(scores: &[Self]) -> Self {
        let mean = |of: fn(&Self) -> f64| scores.iter().map(of).sum::<f64>() / scores.len() as f64;
        Self { hours: mean(|it| it.hours), pods: mean(|it| it.pods), unserved: mean(|it| it.unserved) }
    }

    /// The cost.
    pub fn pod_hours(&self) -> f64 {
        self.pods * self.hours
    }
}

/// The demand that goes unserved from the start of `row` until `end`, in pod-seconds.
fn shortfall(pods: &mut Pods, row: Row, end: Timestamp) -> f64 {
    let (mut from, mut shortfall) = (row.at, 0.0);
    while from < end {
        let ready = pods.ready_before(from + SignedDuration::from_nanos(1));
        let until = pods.next_start().map_or(end, |start| start.min(end));
        shortfall += (row.demand - f64::from(ready)).max(0.0) * until.duration_since(from).as_secs_f64();
        from = until;
    }
    shortfall
}
