//! `scalingModifiers.formula`: an expr-lang expression over the triggers' values.
//!
//! podfit reads the part of the language that computes with numbers, conditions and lists. Strings, maps and dates are
//! refused by name. The parser never goes back, and the evaluator counts its steps, so both take bounded time.

mod evaluator;
mod functions;
mod lexer;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use crate::error::{Error, Result, refuse};
use evaluator::Evaluator;
use syntax::Expression;
use value::Value;

/// A checked formula.
#[derive(Debug)]
pub struct Formula {
    expression: Expression,
    names: Vec<String>,
}

impl Formula {
    /// Compiles `text`, which may use the trigger `names`.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self> {
        let expression = parser::parse(lexer::tokens(text)?, names)?;
        let formula = Self { expression, names: names.iter().map(|name| (*name).to_owned()).collect() };
        // KEDA makes the same trial, with the same value. It finds mistakes such as `a && b` before the first poll.
        formula.evaluate(names.iter().map(|name| (*name, Some(-1.0))))?;
        Ok(formula)
    }

    /// The result for these values. `None` is nil, in the values and in the result.
    pub fn evaluate<'a>(&self, values: impl IntoIterator<Item = (&'a str, Option<f64>)>) -> Result<Option<f64>> {
        let mut triggers = vec![None; self.names.len()];
        for (name, value) in values {
            if let Some(position) = self.names.iter().position(|known| known == name) {
                triggers[position] = value;
            }
        }
        let result = Evaluator::new(&triggers).evaluate(&self.expression);
        match result.map_err(|cause| Error(format!("the formula failed: {cause}")))? {
            Value::Nil => Ok(None),
            Value::Integer(number) => Ok(Some(number as f64)),
            Value::Float(number) => Ok(Some(number)),
            other => refuse!("the formula gave {}, not a number", other.kind()),
        }
    }
}
