//! The functions that take plain values.

use std::ops::RangeInclusive;

use super::value::{Comparison, Value, overflow};
use crate::budget::Budget;
use crate::error::{Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Abs,
    Ceil,
    Concat,
    First,
    Flatten,
    Float,
    Floor,
    Get,
    Int,
    Last,
    Len,
    Max,
    Mean,
    Median,
    Min,
    Reverse,
    Round,
    Sort,
    Take,
    Uniq,
    /// `list[position]`.
    Index,
    /// `list[from:to]`.
    Slice,
}

const ONE_OR_MORE: RangeInclusive<usize> = 1..=usize::MAX;

/// Each function that has a name, and how many arguments it takes.
pub const FUNCTIONS: &[(&str, Function, RangeInclusive<usize>)] = &[
    ("abs", Function::Abs, 1..=1),
    ("ceil", Function::Ceil, 1..=1),
    ("concat", Function::Concat, ONE_OR_MORE),
    ("first", Function::First, 1..=1),
    ("flatten", Function::Flatten, 1..=1),
    ("float", Function::Float, 1..=1),
    ("floor", Function::Floor, 1..=1),
    ("get", Function::Get, 2..=2),
    ("int", Function::Int, 1..=1),
    ("last", Function::Last, 1..=1),
    ("len", Function::Len, 1..=1),
    ("max", Function::Max, ONE_OR_MORE),
    ("mean", Function::Mean, ONE_OR_MORE),
    ("median", Function::Median, ONE_OR_MORE),
    ("min", Function::Min, ONE_OR_MORE),
    ("reverse", Function::Reverse, 1..=1),
    ("round", Function::Round, 1..=1),
    ("sort", Function::Sort, 1..=1),
    ("take", Function::Take, 2..=2),
    ("uniq", Function::Uniq, 1..=1),
];

impl Function {
    /// The parser has checked the number of `arguments`.
    pub fn call(self, arguments: Vec<Value>, budget: &mut Budget) -> Result<Value> {
        let argument = |position: usize| arguments.get(position).cloned().unwrap_or(Value::Nil);
        let float = || argument(0).as_float();
        let list = || argument(0).into_list();
        Ok(match self {
            Self::Abs => match argument(0) {
                Value::Integer(number) => Value::Integer(number.checked_abs().ok_or_else(overflow)?),
                other => Value::Float(other.as_float()?.abs()),
            },
            Self::Ceil => Value::Float(float()?.ceil()),
            Self::Floor => Value::Float(float()?.floor()),
            Self::Round => Value::Float(float()?.round()),
            Self::Float => Value::Float(float()?),
            Self::Int => Value::Integer(truncate(&argument(0))?),

            Self::Max | Self::Min if matches!(arguments[..], [Value::Nil]) => Value::Nil,
            Self::Max => extreme(flatten(arguments), Comparison::Greater)?,
            Self::Min => extreme(flatten(arguments), Comparison::Less)?,
            Self::Mean => Value::Float(mean(&flatten(arguments))?),
            Self::Median => {
                let numbers = sort(flatten(arguments))?;
                let outer = numbers.len().saturating_sub(1) / 2;
                Value::Float(mean(&numbers[outer..numbers.len() - outer])?)
            }

            Self::Len => Value::Integer(list()?.len() as i64),
            Self::First => item(list()?, 0).unwrap_or(Value::Nil),
            Self::Last => item(list()?, -1).unwrap_or(Value::Nil),
            Self::Get => item(list()?, truncate(&argument(1))?).unwrap_or(Value::Nil),
            Self::Index => match item(list()?, truncate(&argument(1))?) {
                Some(item) => item,
                None => refuse!("an index is outside its list"),
            },
            Self::Slice => slice(list()?, truncate(&argument(1))?, truncate(&argument(2))?),
            Self::Take => match argument(1).as_integer()? {
                ..0 => refuse!("take needs a count of 0 or more"),
                count => slice(list()?, 0, count),
            },
            Self::Concat => {
                Value::List(arguments.into_iter().map(Value::into_list).collect::<Result<Vec<_>>>()?.concat())
            }
            Self::Flatten => Value::List(flatten(list()?)),
            Self::Reverse => Value::List(list()?.into_iter().rev().collect()),
            Self::Sort => Value::List(sort(list()?)?),
            Self::Uniq => {
                let mut distinct = Vec::new();
                for item in list()? {
                    budget.spend(distinct.len() * item.size())?;
                    if !distinct.contains(&item) {
                        distinct.push(item);
                    }
                }
                Value::List(distinct)
            }
        })
    }
}

/// A number without its fraction. NaN gives 0, as it does as a formula's result.
fn truncate(value: &Value) -> Result<i64> {
    match value {
        Value::Integer(number) => Ok(*number),
        other if other.as_float()?.abs() >= i64::MAX as f64 => Err(overflow()),
        other => Ok(other.as_float()? as i64),
    }
}

fn flatten(items: Vec<Value>) -> Vec<Value> {
    let mut flat = Vec::new();
    let mut pending: Vec<_> = items.into_iter().rev().collect();
    while let Some(item) = pending.pop() {
        match item {
            Value::List(inner) => pending.extend(inner.into_iter().rev()),
            other => flat.push(other),
        }
    }
    flat
}

/// The first of the largest or smallest numbers, or nil if there are none.
fn extreme(numbers: Vec<Value>, better: Comparison) -> Result<Value> {
    let mut best = numbers.first().cloned().unwrap_or(Value::Nil);
    for number in numbers {
        if better.holds(&number, &best)? {
            best = number;
        }
    }
    Ok(best)
}

/// The mean of no numbers is 0.
fn mean(numbers: &[Value]) -> Result<f64> {
    let total = numbers.iter().try_fold(0.0, |total, number| number.as_float().map(|number| total + number))?;
    Ok(total / numbers.len().max(1) as f64)
}

/// Sorts numbers from low to high. NaN comes first.
fn sort(numbers: Vec<Value>) -> Result<Vec<Value>> {
    let mut keyed = numbers.into_iter().map(|number| Ok((number.as_float()?, number))).collect::<Result<Vec<_>>>()?;
    keyed.sort_by(|(left, _), (right, _)| left.partial_cmp(right).unwrap_or(right.is_nan().cmp(&left.is_nan())));
    Ok(keyed.into_iter().map(|(_, number)| number).collect())
}

/// A negative position counts from the end.
fn from_start(position: i64, items: &[Value]) -> i64 {
    if position < 0 { position + items.len() as i64 } else { position }
}

fn item(items: Vec<Value>, position: i64) -> Option<Value> {
    let position = usize::try_from(from_start(position, &items)).ok()?;
    items.into_iter().nth(position)
}

fn slice(items: Vec<Value>, from: i64, to: i64) -> Value {
    let [from, to] = [from, to].map(|position| usize::try_from(from_start(position, &items)).unwrap_or(0));
    Value::List(items.into_iter().take(to).skip(from).collect())
}
