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
        // A trial finds mistakes such as `a && b` before the first poll. KEDA makes one with -1 for every trigger. A
        // sound formula such as `int(a / (b + 1))` can fail on that value here, so it gets a second chance.
        if formula.evaluate(names.iter().map(|name| (*name, Some(-1.0)))).is_err() {
            formula.evaluate(names.iter().zip(2..).map(|(name, rank)| (*name, Some(f64::from(rank * 7)))))?;
        }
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
