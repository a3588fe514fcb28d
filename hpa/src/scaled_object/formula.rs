//! `scalingModifiers.formula`: an expr-lang expression over the triggers' values.
//!
//! One worker evaluates every tenant's formulas, so only the numeric part of the language is let through. Strings,
//! ranges and variables can build values of any size, and each nested predicate multiplies the work.

use anyhow::{Context, Result, anyhow, bail, ensure};
use expr::Value;

const LONGEST: usize = 512;
/// The parser and the evaluator recurse once for each.
const MOST_TERMS: usize = 48;
const DEEPEST: i32 = 8;
const MOST_PREDICATES: usize = 3;
const KEYWORDS: &[&str] = &["and", "or", "not", "in", "if", "else", "true", "false", "nil"];
const FUNCTIONS: &[&str] =
    &["abs", "ceil", "float", "floor", "int", "len", "max", "mean", "median", "min", "round", "sum"];
const PREDICATES: &[&str] = &["all", "any", "count", "filter", "none", "one"];

/// A checked formula.
pub struct Formula(expr::Program);

impl Formula {
    /// Compiles `text`, which may use the trigger `names`.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self> {
        ensure!(text.len() <= LONGEST, "it is over {LONGEST} bytes");
        ensure!(!text.contains(['"', '\'', '`', '$']) && !text.contains(".."), "strings and ranges are not supported");
        let depths = text.chars().scan(0, |depth, c| {
            *depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
            Some(*depth)
        });
        ensure!(depths.max() <= Some(DEEPEST), "it nests brackets more than {DEEPEST} deep");

        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        let terms = words.clone().filter(|word| !word.is_empty()).count() + text.matches(['#', '[', '{']).count();
        ensure!(terms <= MOST_TERMS, "it has more than {MOST_TERMS} terms");
        let words = words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()) && !names.contains(word));
        let (predicates, others): (Vec<_>, Vec<_>) = words.partition(|word| PREDICATES.contains(word));
        ensure!(predicates.len() <= MOST_PREDICATES, "it has more than {MOST_PREDICATES} predicates");
        if let Some(unknown) = others.iter().find(|word| !KEYWORDS.contains(word) && !FUNCTIONS.contains(word)) {
            let functions = [FUNCTIONS, PREDICATES].concat().join(", ");
            bail!("{unknown:?} is neither a named trigger ({}) nor a function ({functions})", names.join(", "));
        }
        expr::compile(text).map(Self).map_err(|error| anyhow!("it does not parse: {error}"))
    }

    /// The result for these values. `None` is nil, in the values and in the result.
    pub fn evaluate<'a>(&self, values: impl IntoIterator<Item = (&'a str, Option<f64>)>) -> Result<Option<f64>> {
        let mut context = expr::Context::default();
        for (name, value) in values {
            context.insert(name, value.map_or(Value::Nil, Value::Float));
        }
        match expr::run(&self.0, &context).map_err(|error| anyhow!("the formula failed: {error}"))? {
            Value::Nil => Ok(None),
            Value::Integer(number) => Ok(Some(number as f64)),
            other => other.as_float().map(Some).with_context(|| format!("the formula gave {other}, not a number")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FORMULAS: &str = concat!(
        r"(|max|min|int|abs|mean|median|sum|count|len|round|filter)\((-?(a|b_2|0|9223372036854775807|nil|\[\]|\[a, 1\])",
        r"(\[-?[0-3]?:?[0-3]?\])?( ?([-+*/%^<,?:|]|\?\?|==| in ) ?)?){0,3}\)",
    );

    fn result(text: &str, a: Option<f64>, b: f64) -> Result<Option<f64>, String> {
        let formula = Formula::parse(text, &["a", "b_2"]).map_err(|error| error.to_string())?;
        formula.evaluate([("a", a), ("b_2", Some(b))]).map_err(|error| error.to_string())
    }

    #[test]
    fn arithmetic_conditions_and_functions_work() {
        for (text, expected) in [
            ("(a + b_2) / 2", 3.5),
            ("a > 2 ? a + b_2 : 1", 7.0),
            ("a < 2 ? a+b_2 >= 2 ? 5 : 10 : 0", 0.0),
            ("count([a, b_2], {# > 3}) > 0 ? 5 : 0", 5.0),
            ("max(a, b_2) * 1.5e1\n", 60.0),
            ("float(ceil(a / b_2))", 1.0),
            ("a * (1 / 2)", 1.5),
            ("a == 3 ? 1 : 0", 1.0),
        ] {
            assert_eq!(result(text, Some(3.0), 4.0), Ok(Some(expected)), "{text}");
        }
    }

    #[test]
    fn a_nil_trigger_can_be_replaced_or_passed_on() {
        assert_eq!(result("a ?? b_2", None, 4.0), Ok(Some(4.0)));
        assert_eq!(result("a", None, 4.0), Ok(None));
        assert!(result("a + 1", None, 4.0).is_err());
    }

    #[test]
    fn a_bad_or_costly_formula_is_refused_with_the_cause() {
        for (text, cause) in [
            ("a + c", "\"c\" is neither a named trigger (a, b_2)"),
            ("a +", "does not parse"),
            ("a > 1", "not a number"),
            ("len(1..99999999999)", "ranges"),
            ("let x = 1; x", "\"let\""),
            ("(((((((((a)))))))))", "8 deep"),
            (&"a+".repeat(300), "512 bytes"),
            (&"a+".repeat(49), "48 terms"),
        ] {
            let message = result(text, Some(3.0), 4.0).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn the_longest_chains_fit_the_stack() {
        assert_eq!(result(&format!("{}a", "a+".repeat(47)), Some(1.0), 0.0), Ok(Some(48.0)));
        assert_eq!(result(&format!("{}1", "a??".repeat(47)), None, 0.0), Ok(Some(1.0)));
        assert!(result(&"a?".repeat(48), None, 0.0).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn any_formula_gives_a_result_or_a_message(text in FORMULAS) {
            prop_assert!(result(&text, Some(0.0), 1e308).err().is_none_or(|message| !message.is_empty()));
        }
    }
}
