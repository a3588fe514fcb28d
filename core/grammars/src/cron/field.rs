//! The five fields of a schedule, as sets of numbers.
//!
//! KEDA's syntax is lists of `*`, `?`, `N` and `N-M`, each with an optional `/STEP`. podfit also reads 7 for Sunday,
//! and the days `L`, `LW`, `15W`, `5L` and `5#2`.

use jiff::civil::{Date, Weekday};

use crate::error::{Result, quote, refuse};

/// A set of numbers below 64.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Set(u64);

impl Set {
    fn insert(&mut self, number: i8) {
        self.0 |= 1 << number;
    }

    pub fn contains(self, number: i8) -> bool {
        self.0 >> number & 1 == 1
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// The members up to and including `highest`, from high to low.
    pub fn down_from(self, highest: i8) -> impl Iterator<Item = i8> {
        (0..=highest).rev().filter(move |number| self.contains(*number))
    }
}

pub struct Field {
    name: &'static str,
    lowest: i8,
    highest: i8,
    /// The names of the numbers, from the lowest.
    words: &'static [&'static str],
}

pub const MINUTE: Field = Field { name: "minute", lowest: 0, highest: 59, words: &[] };
pub const HOUR: Field = Field { name: "hour", lowest: 0, highest: 23, words: &[] };
const DAY: Field = Field { name: "day of the month", lowest: 1, highest: 31, words: &[] };
pub const MONTH: Field = Field {
    name: "month",
    lowest: 1,
    highest: 12,
    words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const WEEKDAY: Field =
    Field { name: "day of the week", lowest: 0, highest: 7, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

impl Field {
    pub fn parse(&self, text: &str) -> Result<Set> {
        let mut set = Set::default();
        for item in items(text) {
            self.add(item, &mut set)?;
        }
        Ok(set)
    }

    fn add(&self, item: &str, set: &mut Set) -> Result<()> {
        let (range, step) = split_step(item);
        // A range that is open at its end stops at Saturday, and does not go on to Sunday as 7.
        let is_weekday = self.name == WEEKDAY.name;
        let open_end = if is_weekday { 6 } else { self.highest };
        let (first, last) = match range.split_once('-') {
            None if is_star(range) => (self.lowest, open_end),
            None if step.is_some() => (self.number(range)?, self.number(range)?.max(open_end)),
            None => (self.number(range)?, self.number(range)?),
            Some((first, "sun")) if is_weekday && self.number(first)? > 0 => (self.number(first)?, 7),
            Some((first, last)) => (self.number(first)?, self.number(last)?),
        };
        if first > last {
            refuse!("the range {} ends before it starts; write two ranges, like 22-23,0-5", quote(range));
        }
        let Ok(step @ 1..) = step.unwrap_or("1").parse::<usize>() else {
            refuse!("the step in {} must be a whole number above 0", quote(item));
        };
        for number in (first..=last).step_by(step) {
            set.insert(number);
        }
        Ok(())
    }

    fn number(&self, text: &str) -> Result<i8> {
        let named = (self.lowest..).zip(self.words).find(|(_, word)| **word == text);
        match named.map(|(number, _)| number).or_else(|| text.parse().ok()) {
            Some(number) if (self.lowest..=self.highest).contains(&number) => Ok(number),
            _ => refuse!("the {} is {}, which is not from {} to {}", self.name, quote(text), self.lowest, self.highest),
        }
    }
}

fn items(field: &str) -> impl Iterator<Item = &str> {
    field.split(',').filter(|item| !item.is_empty())
}

fn split_step(item: &str) -> (&str, Option<&str>) {
    item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)))
}

fn is_star(range: &str) -> bool {
    matches!(range, "*" | "?")
}

/// Whether a day field leaves the choice to the other one. `*` does; `*/2` and `1-31` do not.
fn is_unrestricted(field: &str) -> bool {
    items(field).map(split_step).any(|(range, step)| is_star(range) && step.is_none_or(|step| step.parse() == Ok(1)))
}

/// The day of the month and the day of the week together.
#[derive(Clone, Debug, Default)]
pub struct Days {
    days: Set,
    /// `L`: the last day of the month.
    last_day: bool,
    /// `15W`: the working day of the month that is nearest to the 15th.
    near_days: Set,
    /// `LW`: the last working day of the month.
    near_last_day: bool,
    weekdays: Set,
    /// `5#2`: the second Friday. There is one set of weekdays for each week of the month.
    weekdays_by_week: [Set; 5],
    /// `5L`: the last Friday.
    last_weekdays: Set,
    /// If both fields are restricted, a day needs to match only one of them.
    either: bool,
}

impl Days {
    pub fn parse(day: &str, weekday: &str) -> Result<Self> {
        let mut days = Self { either: !is_unrestricted(day) && !is_unrestricted(weekday), ..Self::default() };
        for item in items(day) {
            match (item, item.strip_suffix('w')) {
                ("l", _) => days.last_day = true,
                ("lw", _) => days.near_last_day = true,
                (_, Some(number)) => days.near_days.insert(DAY.number(number)?),
                (_, None) => DAY.add(item, &mut days.days)?,
            }
        }
        for item in items(weekday) {
            if let Some(range) = item.strip_suffix("#l").or(item.strip_suffix('l')) {
                WEEKDAY.add(range, &mut days.last_weekdays)?;
            } else if let Some((range, week)) = item.split_once('#') {
                let Ok(week @ 1..=5) = week.parse::<usize>() else {
                    refuse!("the week in {} must be from 1 to 5", quote(item));
                };
                WEEKDAY.add(range, &mut days.weekdays_by_week[week - 1])?;
            } else {
                WEEKDAY.add(item, &mut days.weekdays)?;
            }
        }
        Ok(days)
    }

    pub fn contains(&self, date: Date) -> bool {
        if self.either {
            self.has_day(date) || self.has_weekday(date)
        } else {
            self.has_day(date) && self.has_weekday(date)
        }
    }

    fn has_day(&self, date: Date) -> bool {
        let last = date.days_in_month();
        let is_nearest_to = |day| nearest_working_day(date, day) == date.day();
        self.days.contains(date.day())
            || (self.last_day && date.day() == last)
            || (self.near_last_day && is_nearest_to(last))
            || (self.near_days.len() > 0 && self.near_days.down_from(last).any(is_nearest_to))
    }

    fn has_weekday(&self, date: Date) -> bool {
        let weekday = date.weekday();
        let has =
            |set: Set| set.contains(weekday.to_sunday_zero_offset()) || set.contains(weekday.to_monday_one_offset());
        has(self.weekdays)
            || has(self.weekdays_by_week[(date.day() as usize - 1) / 7])
            || (has(self.last_weekdays) && date.day() + 7 > date.days_in_month())
    }
}

/// The day from Monday to Friday that is nearest to `day`, within the month of `date`.
fn nearest_working_day(date: Date, day: i8) -> i8 {
    match date.weekday().wrapping_add(day - date.day()) {
        Weekday::Saturday if day == 1 => 3,
        Weekday::Saturday => day - 1,
        Weekday::Sunday if day == date.days_in_month() => day - 2,
        Weekday::Sunday => day + 1,
        _ => day,
    }
}
