//! A parsed formula. Every name in it is already resolved.

use super::functions::Function;
use super::value::{Arithmetic, Comparison, Value};

#[derive(Debug)]
pub enum Expression {
    Literal(Value),
    /// A trigger, by its position among the names.
    Trigger(usize),
    /// A variable, by its position among those in scope. `let` adds one, and a predicate adds `#`, `#index` and `#acc`.
    Variable(usize),
    List(Vec<Expression>),
    Not(Box<Expression>),
    Binary(Operator, Box<Expression>, Box<Expression>),
    /// `a < b <= c`, which holds if each of its comparisons does.
    Compare(Box<Expression>, Vec<(Comparison, Expression)>),
    If {
        condition: Box<Expression>,
        then: Box<Expression>,
        otherwise: Box<Expression>,
    },
    Let {
        value: Box<Expression>,
        body: Box<Expression>,
    },
    Call(Function, Vec<Expression>),
    /// A call such as `filter(list, # > 0)`, which evaluates `predicate` for each item.
    Loop {
        kind: Loop,
        list: Box<Expression>,
        predicate: Box<Expression>,
        initial: Option<Box<Expression>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    In,
    Range,
    Coalesce,
    Arithmetic(Arithmetic),
}

/// The functions that take a predicate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loop {
    All,
    Any,
    Count,
    Filter,
    Find,
    FindIndex,
    FindLast,
    FindLastIndex,
    Map,
    None,
    One,
    Reduce,
    Sum,
}

pub const LOOPS: &[(&str, Loop)] = &[
    ("all", Loop::All),
    ("any", Loop::Any),
    ("count", Loop::Count),
    ("filter", Loop::Filter),
    ("find", Loop::Find),
    ("findIndex", Loop::FindIndex),
    ("findLast", Loop::FindLast),
    ("findLastIndex", Loop::FindLastIndex),
    ("map", Loop::Map),
    ("none", Loop::None),
    ("one", Loop::One),
    ("reduce", Loop::Reduce),
    ("sum", Loop::Sum),
];
