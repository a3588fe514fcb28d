//! The values of a formula, and the operators on them.
//!
//! A trigger's value is a float. Integers stay integers under `+`, `-`, `*` and `%`, while `/` and `**` give floats.

use std::cmp::Ordering;

use crate::error::{Error, Result, refuse};

#[derive(Clone, Debug)]
pub enum Value {
    Nil,
    Bool(bool),
    Integer(i64),
    Float(f64),
    List(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Value {
    /// The type, as a message names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "true or false",
            Self::Integer(_) => "an integer",
            Self::Float(_) => "a float",
            Self::List(_) => "a list",
        }
    }

    /// How many values this one holds, with itself.
    pub fn size(&self) -> usize {
        match self {
            Self::List(items) => 1 + items.iter().map(Self::size).sum::<usize>(),
            _ => 1,
        }
    }

    pub fn as_float(&self) -> Result<f64> {
        match self {
            Self::Integer(number) => Ok(*number as f64),
            Self::Float(number) => Ok(*number),
            Self::Nil => refuse!("it needs a number and has nil; give a default, like (a ?? 0)"),
            other => refuse!("it needs a number and has {}", other.kind()),
        }
    }

    pub fn as_integer(&self) -> Result<i64> {
        match self {
            Self::Integer(number) => Ok(*number),
            other => refuse!("it needs an integer and has {}; convert with int()", other.kind()),
        }
    }

    pub fn as_bool(&self) -> Result<bool> {
        match self {
            Self::Bool(value) => Ok(*value),
            other => refuse!("it needs true or false and has {}; write a comparison, like a > 0", other.kind()),
        }
    }

    pub fn into_list(self) -> Result<Vec<Self>> {
        match self {
            Self::List(items) => Ok(items),
            other => refuse!("it needs a list and has {}; write one like [a, b]", other.kind()),
        }
    }

    /// The order of two numbers. NaN has none.
    pub fn order(&self, other: &Self) -> Result<Option<Ordering>> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Ok(Some(left.cmp(right))),
            _ => Ok(self.as_float()?.partial_cmp(&other.as_float()?)),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nil, Self::Nil) => true,
            (Self::Bool(left), Self::Bool(right)) => left == right,
            (Self::List(left), Self::List(right)) => left == right,
            (Self::Integer(_) | Self::Float(_), Self::Integer(_) | Self::Float(_)) => {
                self.order(other) == Ok(Some(Ordering::Equal))
            }
            _ => false,
        }
    }
}

impl Arithmetic {
    pub fn apply(self, left: &Value, right: &Value) -> Result<Value> {
        let exact = |on_integers: fn(i64, i64) -> Option<i64>, on_floats: fn(f64, f64) -> f64| match (left, right) {
            (Value::Integer(left), Value::Integer(right)) => {
                on_integers(*left, *right).map(Value::Integer).ok_or_else(overflow)
            }
            _ => Ok(Value::Float(on_floats(left.as_float()?, right.as_float()?))),
        };
        match self {
            Self::Add => exact(i64::checked_add, |left, right| left + right),
            Self::Subtract => exact(i64::checked_sub, |left, right| left - right),
            Self::Multiply => exact(i64::checked_mul, |left, right| left * right),
            Self::Divide => Ok(Value::Float(left.as_float()? / right.as_float()?)),
            Self::Power => Ok(Value::Float(left.as_float()?.powf(right.as_float()?))),
            Self::Remainder => match (left.as_integer()?, right.as_integer()?) {
                (_, 0) => refuse!("the right side of % is 0"),
                (left, right) => Ok(Value::Integer(left.wrapping_rem(right))),
            },
        }
    }
}

impl Comparison {
    pub fn holds(self, left: &Value, right: &Value) -> Result<bool> {
        Ok(left.order(right)?.is_some_and(|order| match self {
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }))
    }
}

/// Go wraps around here, which would turn a huge backlog into a negative one.
pub fn overflow() -> Error {
    Error("a number is too large for an integer; guard its divisions".to_owned())
}
