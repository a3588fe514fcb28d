//! What a model reserved, and how often that was too little.

use podfit_api::Resource;
use podfit_model::{DAY, HOUR, Seconds};
use serde::Serialize;

use super::{Request, Series};

const GIBIBYTE: f64 = (1u64 << 30) as f64;

/// The sums for one series under one model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    cpu_reserved: f64,
    cpu_used: f64,
    cpu_unserved: f64,
    samples: f64,
    samples_above: f64,
    memory_reserved: f64,
    days: f64,
    days_above: f64,
    hours: f64,
    resizes: f64,
}

/// The measures over any number of series.
#[derive(Debug, Serialize)]
pub struct Score {
    pub cpu_reserved_core_hours: f64,
    /// The mean over series.
    pub cpu_samples_above_request_percent: f64,
    /// Usage above the request, as a share of all usage.
    pub cpu_unserved_percent: f64,
    pub memory_reserved_gib_hours: f64,
    pub memory_days_above_request_percent: f64,
    /// The mean over series.
    pub resizes_per_day: f64,
}

impl Tally {
    /// Scores the samples after the warm-up, each against the request that was in force. `None` if there are none.
    pub fn of(series: &Series, requests: &[Request], warm_up: Seconds) -> Option<Self> {
        let (start, hours) = (series.points.first()?.at, series.interval() as f64 / HOUR as f64);
        let (mut tally, mut last_day, mut last_day_above) = (Self::default(), None, None);
        for (index, (point, request)) in series.points.iter().zip(requests).enumerate() {
            if point.at - start < warm_up {
                continue;
            }
            let shortfall = (point.usage.cpu - request.cpu as f64).max(0.0);
            let day = (point.at - start) / DAY;
            tally.cpu_reserved += request.cpu as f64 / 1000.0 * hours;
            tally.cpu_used += point.usage.cpu;
            tally.cpu_unserved += shortfall;
            tally.samples += 1.0;
            tally.samples_above += f64::from(shortfall > 0.0);
            tally.memory_reserved += request.memory as f64 / GIBIBYTE * hours;
            tally.days += f64::from(last_day.replace(day) != Some(day));
            tally.days_above +=
                f64::from(point.usage.memory > request.memory as f64 && last_day_above.replace(day) != Some(day));
            tally.hours += hours;
            tally.resizes += f64::from(index > 0 && requests[index - 1] != *request);
        }
        (tally.samples > 0.0).then_some(tally)
    }

    fn reserved(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.cpu_reserved,
            Resource::Memory => self.memory_reserved,
        }
    }
}

impl Score {
    pub fn of(tallies: &[Tally]) -> Self {
        let sum = |part: fn(&Tally) -> f64| tallies.iter().map(part).sum::<f64>();
        let series = tallies.len() as f64;
        Self {
            cpu_reserved_core_hours: sum(|tally| tally.cpu_reserved),
            cpu_samples_above_request_percent: 100.0 * sum(|tally| tally.samples_above / tally.samples) / series,
            cpu_unserved_percent: 100.0 * sum(|tally| tally.cpu_unserved)
                / sum(|tally| tally.cpu_used).max(f64::MIN_POSITIVE),
            memory_reserved_gib_hours: sum(|tally| tally.memory_reserved),
            memory_days_above_request_percent: 100.0 * sum(|tally| tally.days_above) / sum(|tally| tally.days),
            resizes_per_day: sum(|tally| tally.resizes * 24.0 / tally.hours) / series,
        }
    }

    /// Each measure's name and value, and how many decimals it deserves.
    pub fn rows(&self) -> [(&'static str, f64, usize); 6] {
        [
            ("CPU reserved, core-hours", self.cpu_reserved_core_hours, 1),
            ("Samples with CPU above the request, %", self.cpu_samples_above_request_percent, 2),
            ("CPU unserved, %", self.cpu_unserved_percent, 3),
            ("Memory reserved, GiB-hours", self.memory_reserved_gib_hours, 1),
            ("Days with memory above the request, %", self.memory_days_above_request_percent, 2),
            ("Resizes a day", self.resizes_per_day, 1),
        ]
    }
}

/// The median over series of what one model reserves for each unit that another does. Totals follow the largest series.
pub fn median_ratio(of: &[Tally], to: &[Tally], resource: Resource) -> f64 {
    let mut ratios: Vec<_> = of.iter().zip(to).map(|(of, to)| of.reserved(resource) / to.reserved(resource)).collect();
    ratios.sort_by(f64::total_cmp);
    (ratios[ratios.len() / 2] + ratios[(ratios.len() - 1) / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use podfit_api::ByResource;

    use super::*;
    use crate::replay::Point;

    #[test]
    fn the_measures_are_as_worked_by_hand() {
        // Three days of four samples, at 1 core and 1 GiB but for one sample at three times that. The first day is warm-up.
        let point = |index: i64| {
            let size = if index == 5 { 3.0 } else { 1.0 };
            Point { at: index * 6 * HOUR, usage: ByResource { cpu: size * 1000.0, memory: size * GIBIBYTE } }
        };
        let series = Series { name: String::new(), points: (0..12).map(point).collect() };
        let request = |index| ByResource { cpu: if index < 8 { 2000 } else { 1000 }, memory: 2 << 30 };
        let requests: Vec<_> = (0..12).map(request).collect();

        let score = Score::of(&[Tally::of(&series, &requests, DAY).unwrap()]);
        assert_eq!(score.rows().map(|(_, value, _)| value), [72.0, 12.5, 10.0, 96.0, 50.0, 0.5]);
        assert!(Tally::of(&series, &requests, 3 * DAY).is_none());
    }
}
