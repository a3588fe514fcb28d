//! Cutting a range of time into queries.
//!
//! Query frontends, such as those of Thanos and Mimir, round a query's start and end down to a multiple of its step. So
//! every step here ends on such a multiple, and no frontend has anything to round.

use podfit_model::{DAY, MINUTE, Seconds, UnixTime};

/// The most points that one query asks for in each series.
const MAX_POINTS: i64 = 1440;

/// The times at which one query is evaluated. Each point stands for the `length` of time that ends at it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steps {
    pub first: UnixTime,
    pub last: UnixTime,
    pub length: Seconds,
}

impl Steps {
    /// One step, which may end at any second.
    pub fn single(start: UnixTime, end: UnixTime) -> Self {
        Self { first: end, last: end, length: end - start }
    }

    /// The whole steps from `start` to `end`, about a day at a time, and then one shorter step for the rest.
    pub fn covering(start: UnixTime, end: UnixTime, length: Seconds) -> Vec<Self> {
        let (first, last) = (podfit_model::round_up(start, length) + length, end - end.rem_euclid(length));
        let per_query = (DAY / length).clamp(1, MAX_POINTS) * length;
        let piece = |from: UnixTime| Self { first: from, last: last.min(from + per_query - length), length };
        let mut pieces: Vec<_> = (first..=last).step_by(per_query as usize).map(piece).collect();
        if end - last.max(start) >= MINUTE {
            pieces.push(Self::single(last.max(start), end));
        }
        pieces
    }

    /// The earlier and the later half, unless there is only one step.
    pub fn halves(self) -> Option<[Self; 2]> {
        let middle = self.first + (self.last - self.first) / self.length / 2 * self.length;
        (self.first < self.last)
            .then_some([Self { last: middle, ..self }, Self { first: middle + self.length, ..self }])
    }

    /// The query's `step` parameter.
    pub fn spacing(self) -> Seconds {
        if self.first == self.last { 1 } else { self.length }
    }
}

#[cfg(test)]
mod tests {
    use podfit_model::HOUR;

    use super::*;

    #[test]
    fn steps_leave_no_gap_and_give_a_frontend_nothing_to_round() {
        let end = 1_767_619_020;
        for length in [MINUTE, 7 * MINUTE, HOUR, 2 * DAY] {
            let pieces = Steps::covering(end - 8 * DAY, end, length);
            assert!((0..length).contains(&(pieces[0].first - length - (end - 8 * DAY))));
            assert_eq!(pieces.last().unwrap().last, end);
            assert!(pieces.windows(2).all(|pair| pair[1].first - pair[1].length == pair[0].last), "{pieces:?}");
            assert!(pieces.iter().all(|steps| steps.first % steps.spacing() == 0 && steps.last % steps.spacing() == 0));
        }
    }
}
