//! Evaluates a parsed formula within a fixed number of steps.
//!
//! Each intermediate result costs one step for every value in it. So the steps bound the memory as well as the time.

use super::syntax::{Expression, Loop, Operator};
use super::value::{Arithmetic, Comparison, Value};
use crate::budget::Budget;
use crate::error::{Result, refuse};

const MAX_STEPS: usize = 10_000;

pub struct Evaluator<'a> {
    triggers: &'a [Option<f64>],
    variables: Vec<Value>,
    budget: Budget,
}

impl<'a> Evaluator<'a> {
    pub fn new(triggers: &'a [Option<f64>]) -> Self {
        let budget = Budget::new(MAX_STEPS, "it takes more than 10000 steps; use shorter lists and fewer predicates");
        Self { triggers, variables: Vec::new(), budget }
    }

    pub fn evaluate(&mut self, expression: &Expression) -> Result<Value> {
        let value = match expression {
            Expression::Literal(value) => Ok(value.clone()),
            Expression::Trigger(position) => Ok(self.triggers[*position].map_or(Value::Nil, Value::Float)),
            Expression::Variable(position) => Ok(self.variables[*position].clone()),
            Expression::List(items) => self.evaluate_all(items).map(Value::List),
            Expression::Not(operand) => self.holds(operand).map(|holds| Value::Bool(!holds)),
            Expression::Binary(operator, left, right) => {
                self.evaluate(left).and_then(|left| self.binary(*operator, left, right))
            }
            Expression::Compare(first, rest) => self.compare(first, rest).map(Value::Bool),
            Expression::If { condition, then, otherwise } => {
                self.holds(condition).and_then(|holds| self.evaluate(if holds { then } else { otherwise }))
            }
            Expression::Let { value, body } => self.evaluate(value).and_then(|value| self.with([value], body)),
            Expression::Call(function, arguments) => {
                self.evaluate_all(arguments).and_then(|arguments| function.call(arguments, &mut self.budget))
            }
            Expression::Loop { kind, list, predicate, initial } => {
                self.evaluate(list).and_then(|list| self.run_loop(*kind, list, predicate, initial.as_deref()))
            }
        }?;
        self.budget.spend(value.size())?;
        Ok(value)
    }

    fn evaluate_all(&mut self, expressions: &[Expression]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for expression in expressions {
            values.push(self.evaluate(expression)?);
        }
        Ok(values)
    }

    fn holds(&mut self, condition: &Expression) -> Result<bool> {
        self.evaluate(condition)?.as_bool()
    }

    /// Evaluates `body` with more variables in scope.
    fn with<const N: usize>(&mut self, variables: [Value; N], body: &Expression) -> Result<Value> {
        self.variables.extend(variables);
        let result = self.evaluate(body);
        self.variables.truncate(self.variables.len() - N);
        result
    }

    /// `right` is evaluated only if the result depends on it.
    fn binary(&mut self, operator: Operator, left: Value, right: &Expression) -> Result<Value> {
        Ok(match operator {
            Operator::Or => Value::Bool(left.as_bool()? || self.holds(right)?),
            Operator::And => Value::Bool(left.as_bool()? && self.holds(right)?),
            Operator::Coalesce if left == Value::Nil => self.evaluate(right)?,
            Operator::Coalesce => left,
            Operator::Equal => Value::Bool(left == self.evaluate(right)?),
            Operator::In => Value::Bool(self.is_in(&left, right)?),
            Operator::Range => {
                let range = left.as_integer()?..=self.evaluate(right)?.as_integer()?;
                self.budget.spend(range.size_hint().0)?;
                Value::List(range.map(Value::Integer).collect())
            }
            Operator::Arithmetic(arithmetic) => arithmetic.apply(&left, &self.evaluate(right)?)?,
        })
    }

    /// `x in 1..1000000` needs no list.
    fn is_in(&mut self, item: &Value, list: &Expression) -> Result<bool> {
        let Expression::Binary(Operator::Range, first, last) = list else {
            return Ok(self.evaluate(list)?.into_list()?.contains(item));
        };
        let range = self.evaluate(first)?.as_integer()?..=self.evaluate(last)?.as_integer()?;
        Ok(match item {
            Value::Integer(number) => range.contains(number),
            Value::Float(number) => number.fract() == 0.0 && range.contains(&(*number as i64)),
            _ => false,
        })
    }

    fn compare(&mut self, first: &Expression, rest: &[(Comparison, Expression)]) -> Result<bool> {
        let mut left = self.evaluate(first)?;
        for (comparison, right) in rest {
            let right = self.evaluate(right)?;
            if !comparison.holds(&left, &right)? {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    fn run_loop(&mut self, kind: Loop, list: Value, body: &Expression, initial: Option<&Expression>) -> Result<Value> {
        let items = (0..).map(Value::Integer).zip(list.into_list()?);
        let mut items: Vec<Item> = items.map(|(index, value)| Item { index, value }).collect();
        if matches!(kind, Loop::FindLast | Loop::FindLastIndex) {
            items.reverse();
        }
        Ok(match kind {
            Loop::All => Value::Bool(self.find(items, body, false)?.is_none()),
            Loop::Any => Value::Bool(self.find(items, body, true)?.is_some()),
            Loop::None => Value::Bool(self.find(items, body, true)?.is_none()),
            Loop::Find | Loop::FindLast => self.find(items, body, true)?.map_or(Value::Nil, |item| item.value),
            Loop::FindIndex | Loop::FindLastIndex => {
                self.find(items, body, true)?.map_or(Value::Nil, |item| item.index)
            }
            Loop::One => Value::Bool(self.filter(items, body)?.len() == 1),
            Loop::Count => Value::Integer(self.filter(items, body)?.len() as i64),
            Loop::Filter => Value::List(self.filter(items, body)?),
            Loop::Map => Value::List(self.map(&items, body)?),
            Loop::Sum => {
                let terms = self.map(&items, body)?;
                terms.iter().try_fold(Value::Integer(0), |total, term| Arithmetic::Add.apply(&total, term))?
            }
            Loop::Reduce => self.reduce(items, body, initial)?,
        })
    }

    fn apply(&mut self, body: &Expression, item: &Item, accumulator: Value) -> Result<Value> {
        self.with([item.value.clone(), item.index.clone(), accumulator], body)
    }

    /// The first item for which the predicate gives `wanted`.
    fn find(&mut self, items: Vec<Item>, predicate: &Expression, wanted: bool) -> Result<Option<Item>> {
        for item in items {
            if self.apply(predicate, &item, Value::Nil)?.as_bool()? == wanted {
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    fn filter(&mut self, items: Vec<Item>, predicate: &Expression) -> Result<Vec<Value>> {
        let mut kept = Vec::new();
        for item in items {
            if self.apply(predicate, &item, Value::Nil)?.as_bool()? {
                kept.push(item.value);
            }
        }
        Ok(kept)
    }

    fn map(&mut self, items: &[Item], body: &Expression) -> Result<Vec<Value>> {
        items.iter().map(|item| self.apply(body, item, Value::Nil)).collect()
    }

    fn reduce(&mut self, items: Vec<Item>, body: &Expression, initial: Option<&Expression>) -> Result<Value> {
        let mut items = items.into_iter();
        let first = match initial {
            Some(initial) => Some(self.evaluate(initial)?),
            None => items.next().map(|item| item.value),
        };
        let Some(first) = first else { refuse!("reduce has an empty list and no initial value") };
        items.try_fold(first, |accumulator, item| self.apply(body, &item, accumulator))
    }
}

/// What `#index` and `#` stand for in one round of a loop.
struct Item {
    index: Value,
    value: Value,
}
