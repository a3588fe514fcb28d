//! The best that a set of settings can do, so that another result can be compared at equal cost or equal service.

use super::score::Score;

/// The lower convex hull of some scores, as (pods, unserved), from the cheapest to the one that serves best.
///
/// A point between two settings can be reached by using each for a part of the time.
pub struct Frontier(Vec<(f64, f64)>);

/// A result against a frontier. Below 1, it beats every setting. A ratio is `None` if the frontier has no point to compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratios {
    /// Its unserved demand, over the frontier's at the same pod-hours.
    pub unserved: Option<f64>,
    /// Its pod-hours, over the frontier's at the same unserved demand.
    pub pod_hours: Option<f64>,
}

impl Frontier {
    /// The frontier of `scores`.
    pub fn of(scores: impl IntoIterator<Item = Score>) -> Self {
        let mut points: Vec<_> = scores.into_iter().map(|score| (score.pods, score.unserved)).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut hull: Vec<(f64, f64)> = Vec::new();
        for point in points {
            if hull.last().is_some_and(|last| last.1 <= point.1) {
                continue;
            }
            while let [.., before, last] = hull[..]
                && last.1 >= interpolate(before, point, last.0)
            {
                hull.pop();
            }
            hull.push(point);
        }
        Self(hull)
    }

    /// Compares `score` with the frontier.
    pub fn ratios(&self, score: Score) -> Ratios {
        let by_unserved: Vec<_> = self.0.iter().rev().map(|&(pods, unserved)| (unserved, pods)).collect();
        let ratio = |value: f64, best: Option<f64>| Some(value / best.filter(|best| *best > 0.0)?);
        Ratios {
            unserved: ratio(score.unserved, lowest_within(&self.0, score.pods)),
            pod_hours: ratio(score.pods, lowest_within(&by_unserved, score.unserved)),
        }
    }
}

/// The lowest y of a falling curve with an x of at most `x`.
fn lowest_within(curve: &[(f64, f64)], x: f64) -> Option<f64> {
    let next = curve.partition_point(|point| point.0 <= x);
    let before = *curve.get(next.checked_sub(1)?)?;
    Some(curve.get(next).map_or(before.1, |after| interpolate(before, *after, x)))
}

fn interpolate(from: (f64, f64), to: (f64, f64), x: f64) -> f64 {
    from.1 + (to.1 - from.1) * (x - from.0) / (to.0 - from.0)
}
