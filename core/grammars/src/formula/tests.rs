use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Formula;

const FORMULAS: &str = concat!(
    r"(|max|min|int|abs|mean|median|sum|count|len|round|filter)\((-?(a|b_2|0|9223372036854775807|nil|\[\]|\[a, 1\])",
    r"(\[-?[0-3]?:?[0-3]?\])?( ?([-+*/%^<,?:|]|\?\?|==| in ) ?)?){0,3}\)",
);

fn result(text: &str, a: Option<f64>, b: f64) -> Result<Option<f64>, String> {
    let formula = Formula::parse(text, &["a", "b_2"]).map_err(|error| error.to_string())?;
    formula.evaluate([("a", a), ("b_2", Some(b))]).map_err(|error| error.to_string())
}

/// Checks formulas with `a` at 3 and `b_2` at 4.
fn check(cases: &[(&str, f64)]) {
    for (text, expected) in cases {
        assert_eq!(result(text, Some(3.0), 4.0), Ok(Some(*expected)), "{text}");
    }
}

#[test]
fn arithmetic_conditions_and_functions_work() {
    check(&[
        ("(a + b_2) / 2", 3.5),
        ("a > 2 ? a + b_2 : 1", 7.0),
        ("a < 2 ? a+b_2 >= 2 ? 5 : 10 : 0", 0.0),
        ("count([a, b_2], {# > 3}) > 0 ? 5 : 0", 5.0),
        ("max(a, b_2) * 1.5e1\n", 60.0),
        ("float(ceil(a / b_2))", 1.0),
        ("a * (1 / 2)", 1.5),
        ("int(10 * a / (b_2 + 1))", 6.0),
        ("a == 3 ? 1 : 0", 1.0),
        ("if a > 3 { 1 } else if a > 2 { 2 } else { 3 }", 2.0),
        ("let total = a + b_2; let half = total / 2; half * 4", 14.0),
        ("round(-2.5) + int(-2.5) + int(a) % 2", -4.0),
        ("1_000 + 0x10 + 0o10 + 0b10 + 010 + .5 + 1e-1 * 5", 1037.0),
        ("a /* orders */ + b_2 // refunds", 7.0),
    ]);
}

#[test]
fn operators_bind_as_in_expr_lang() {
    check(&[
        ("-a ** 2", -9.0),
        ("2 ^ 3 ^ 2", 512.0),
        ("2 ** -1", 0.5),
        ("a - b_2 - 1", -2.0),
        ("1 < a < b_2 <= 4 ? 1 : 0", 1.0),
        ("5 > b_2 > a > 3 ? 1 : 0", 0.0),
        ("a > 5 and b_2 > 5 or not (a > 5) ? 1 : 0", 1.0),
        ("a in 1..2 + 1 && 3.5 not in 1..1000000 && b_2 in [4] ? 1 : 0", 1.0),
        ("b_2 + a ?? 100", 7.0),
        ("a + 2 | max(b_2)", 5.0),
    ]);
}

#[test]
fn lists_work() {
    check(&[
        ("[a, b_2,][-1]", 4.0),
        ("sum((1..5)[1:-1])", 9.0),
        ("[a, b_2, 0] | filter(# > 0) | map(# * (#index + 1)) | sum()", 11.0),
        ("sum([a, b_2], sum([1, 2], #) * #)", 21.0),
        ("reduce([a, b_2], #acc * #, 2)", 24.0),
        ("mean([a, b_2], 8) + median(9, [a, b_2], 1) + mean([])", 8.5),
        ("sum(take(sort([1, b_2, a], 'desc'), 2))", 7.0),
        ("len(uniq(flatten(concat([a, [3]], [b_2]))))", 2.0),
        ("findLast([a, b_2], # != 0) + findIndex([a, b_2], # != 3)", 5.0),
        ("all([a, b_2], # > 2) && one([a, b_2], # > 3) && none([a], # > 3) ? 1 : 0", 1.0),
        ("find([a], # > 9) ?? get([a], 5) ?? first([]) ?? last([7])", 7.0),
    ]);
}

#[test]
fn a_name_may_start_with_a_keyword_or_be_that_of_a_function() {
    let names = "notifications false_alarms true_up nil_count inbox orders android iffy letters count max größe";
    for name in names.split(' ') {
        let formula = Formula::parse(&format!("{name} + 1"), &[name]).unwrap();
        assert_eq!(formula.evaluate([(name, Some(2.0))]), Ok(Some(3.0)), "{name}");
    }
}

#[test]
fn a_name_with_a_hyphen_is_reached_through_env() {
    let formula = Formula::parse(r#"$env["in-flight"] * $env.n"#, &["in-flight", "n"]).unwrap();
    assert_eq!(formula.evaluate([("n", Some(2.0)), ("in-flight", Some(4.0))]), Ok(Some(8.0)));
    let message = Formula::parse("mail-queue * 2", &["mail-queue"]).unwrap_err().to_string();
    assert!(message.contains(r#"write $env["mail-queue"]"#), "{message}");
}

#[test]
fn a_nil_trigger_can_be_replaced_or_passed_on() {
    assert_eq!(result("a ?? b_2", None, 4.0), Ok(Some(4.0)));
    assert_eq!(result("(a ?? 0) + b_2", None, 4.0), Ok(Some(4.0)));
    assert_eq!(result("a == nil ? b_2 : a", None, 4.0), Ok(Some(4.0)));
    assert_eq!(result("a", None, 4.0), Ok(None));
    assert!(result("a + 1", None, 4.0).is_err());
}

#[test]
fn a_bad_or_costly_formula_is_refused_with_the_cause() {
    for (text, cause) in [
        ("a + c", "\"c\" is neither a named trigger (a, b_2)"),
        ("a +", "does not parse"),
        ("a b_2", "does not parse"),
        ("2a", "not a number"),
        ("a > 1", "not a number"),
        ("a ?? 0 + b_2", "?? cannot be followed by \"+\""),
        ("a ?? 0 > 1 ? 1 : 0", "?? cannot be followed by \">\""),
        ("a % 2", "convert with int()"),
        ("a ? 1 : 0", "write a comparison"),
        ("int(1 / 0)", "too large"),
        ("abs(a, 1)", "2 arguments"),
        ("let a = 1; a", "a second time"),
        ("# + 1", "predicate"),
        ("now().Hour()", "the function \"now\" is not supported"),
        ("len('abc')", "strings are not supported"),
        ("{x: a}.x", "maps are not supported"),
        ("len(1..99999999999)", "10000 steps"),
        ("sum(1..99, sum(1..99, sum(1..99)))", "10000 steps"),
        ("len(reduce(1..99, [#acc, #acc]))", "10000 steps"),
        (&format!("{}a", "if -".repeat(40)), "does not parse"),
        (&format!("{}a{}", "(".repeat(64), ")".repeat(64)), "64 deep"),
        (&"a ".repeat(2049), "4096 bytes"),
        (&"a+".repeat(257), "more than 512"),
    ] {
        let message = Formula::parse(text, &["a", "b_2"]).unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn the_longest_chains_fit_the_stack() {
    assert_eq!(result(&format!("{}a", "a+".repeat(255)), Some(1.0), 0.0), Ok(Some(256.0)));
    assert_eq!(result(&format!("{}1", "a??".repeat(255)), None, 0.0), Ok(Some(1.0)));
    assert_eq!(result(&format!("{}a{}", "abs(".repeat(63), ")".repeat(63)), Some(1.0), 0.0), Ok(Some(1.0)));
    assert_eq!(result(&format!("a{}", "|abs()".repeat(127)), Some(1.0), 0.0), Ok(Some(1.0)));
    assert!(result(&"a?".repeat(256), None, 0.0).is_err());
    assert!(result(&"-".repeat(512), None, 0.0).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_formula_gives_a_result_or_a_message(text in FORMULAS) {
        prop_assert!(result(&text, Some(0.0), 1e308).err().is_none_or(|message| !message.is_empty()));
    }
}
