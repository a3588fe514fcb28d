//! The given settings against every plain setting, and against the forecast.

use anyhow::Context;
use jiff::SignedDuration;
use podfit_replicas::simulation::{Frontier, Ratios, Score, Setup, simulate};

use super::Series;
use crate::parallel;

/// The API allows no longer window than an hour.
const WINDOW_MINUTES: [i64; 7] = [0, 1, 5, 10, 20, 30, 60];
/// The forecast pays only with a higher target, so these are tried beside the given one.
const FORECAST_TARGETS: [f64; 4] = [0.7, 0.8, 0.9, 1.0];

#[derive(Clone)]
pub struct Entry {
    pub setup: Setup,
    /// One for each series.
    scores: Vec<Score>,
}

pub struct Comparison {
    given: Entry,
    /// The cheapest plain setting that serves as well as the given one.
    best_plain: Entry,
    forecast: Entry,
    /// The cheapest target at which the forecast serves as well as the given settings.
    best_forecast: Entry,
    /// The forecast against the best mix of plain settings: with one setting for all series, and for each series.
    pub pooled: Ratios,
    pub by_series: Vec<(String, Ratios)>,
}

impl Entry {
    pub fn score(&self) -> Score {
        Score::mean(&self.scores)
    }

    pub fn pod_hours(&self) -> f64 {
        self.scores.iter().map(Score::pod_hours).sum()
    }
}

impl Comparison {
    pub fn of(series: &[Series], given: &Setup, warm_up: SignedDuration) -> anyhow::Result<Self> {
        let run = |setup: &Setup| {
            let score = |Series { name, rows }: &Series| {
                let score = Score::of(rows, &simulate(rows, setup), setup.start_up, warm_up);
                score.with_context(|| format!("{name} ends within the warm-up; shorten --warm-up"))
            };
            anyhow::Ok(Entry { setup: setup.clone(), scores: series.iter().map(score).collect::<Result<_, _>>()? })
        };
        let run_all = |setups: Vec<Setup>| parallel::map(&setups, run).into_iter().collect::<Result<Vec<_>, _>>();
        let first = run(given)?;
        let mut plain = run_all(plain_setups(given))?;
        plain.insert(0, first);
        let targets = [given.target].into_iter().chain(FORECAST_TARGETS.into_iter().filter(|it| *it > given.target));
        let forecasts = run_all(targets.map(|target| Setup { target, forecast: true, ..given.clone() }).collect())?;

        let (given, forecast) = (plain[0].clone(), forecasts[0].clone());
        let cheapest = |entries: &[Entry]| {
            let as_good = entries.iter().filter(|entry| entry.score().unserved <= given.score().unserved);
            as_good.min_by(|a, b| a.score().pods.total_cmp(&b.score().pods)).unwrap_or(&entries[0]).clone()
        };
        let by_series = series.iter().enumerate().map(|(index, series)| {
            let frontier = Frontier::of(plain.iter().map(|entry| entry.scores[index]));
            (series.name.clone(), frontier.ratios(forecast.scores[index]))
        });
        Ok(Self {
            pooled: Frontier::of(plain.iter().map(Entry::score)).ratios(forecast.score()),
            by_series: by_series.collect(),
            best_plain: cheapest(&plain),
            best_forecast: cheapest(&forecasts),
            given,
            forecast,
        })
    }

    pub fn entries(&self) -> [(&'static str, &Entry); 4] {
        [
            ("given", &self.given),
            ("best plain", &self.best_plain),
            ("forecast", &self.forecast),
            ("best forecast", &self.best_forecast),
        ]
    }

    /// The cheapest of them that serves as well as the given settings.
    pub fn choice(&self) -> &Entry {
        let (plain, forecast) = (self.best_plain.score(), self.best_forecast.score());
        if forecast.pods < plain.pods && forecast.unserved <= self.given.score().unserved {
            &self.best_forecast
        } else {
            &self.best_plain
        }
    }
}

fn plain_setups(given: &Setup) -> Vec<Setup> {
    let mut setups = Vec::new();
    for percent in (16..=118).step_by(3) {
        for minutes in WINDOW_MINUTES {
            let mut setup = Setup { target: f64::from(percent) / 100.0, ..given.clone() };
            setup.rules.behavior.get_or_insert_default().down.window = Some(SignedDuration::from_mins(minutes));
            setups.push(setup);
        }
    }
    setups
}

/// The stabilization window for scaling down, in seconds.
pub fn window(setup: &Setup) -> i64 {
    setup.rules.behavior.as_ref().and_then(|behavior| behavior.down.window).map_or(300, |window| window.as_secs())
}
