use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Location, MAX_REPLY_BYTES};

const QUEUES: &str = r##"{
  "queues": [
    {"name": "mail", "n": "250m", "up": true, "tags": ["a", "b"], "shards": [[1, 2], [3]]},
    {"name": "sms-eu", "n": 7, "up": false, "tags": ["b"], "shards": [[4]]},
    {"name": "sms-us", "n": 9, "up": "1"}
  ],
  "x.y": 3, "@odata.count": 11, "caf\u00e9": 12, "heap[0]": 13, "#": 14,
  "by_pod": {"web-a": {"idle": 1}, "web-b": {"busy": 5}},
  "body": "{\"depth\": 6}"
}"##;

fn find(format: &str, location: &str, reply: &str) -> Result<f64, String> {
    let location = Location::parse(format, location).map_err(|error| error.to_string())?;
    location.find(reply.as_bytes()).map_err(|error| error.to_string())
}

fn check(format: &str, reply: &str, cases: &[(&str, f64)]) {
    for (location, expected) in cases {
        assert_eq!(find(format, location, reply), Ok(*expected), "{location}");
    }
}

#[test]
fn json_paths_reach_numbers_quantities_lengths_and_keys_of_any_spelling() {
    let cases = [
        ("queues.0.n", 0.25),
        ("queues.#", 3.0),
        (r"x\.y", 3.0),
        (r"@odata\.count", 11.0),
        ("café", 12.0),
        ("heap[0]", 13.0),
        ("#", 14.0),
        ("by_pod.web-*.busy", 5.0),
        ("b?_*d.*.idle", 1.0),
    ];
    check("json", &format!("\u{feff}{QUEUES}"), &cases);
}

#[test]
fn conditions_select_items() {
    let cases = [
        (r#"queues.#(name=="sms-eu").n"#, 7.0),
        ("queues.#[name = sms-us].n", 9.0),
        (r#"queues.#(name%"sms*")#|#"#, 2.0),
        (r#"queues.#(name!%"sms*").n"#, 0.25),
        ("queues.#(n>100)#|#", 1.0),
        ("queues.#(up==false).n", 7.0),
        ("queues.#(up==~true)#|#", 2.0),
        ("queues.#(tags!=~*).n", 9.0),
        (r#"queues.#(tags.#(=="b"))#|#"#, 2.0),
        ("queues.#(tags)#|#(n==7).n", 7.0),
        ("queues.#(name==none)#|#", 0.0),
    ];
    check("json", QUEUES, &cases);
}

#[test]
fn pipes_modifiers_and_defaults_work() {
    let cases = [
        ("queues.#.n|1", 7.0),
        ("queues.#.tags.#|0", 2.0),
        ("queues.@reverse.0.n", 9.0),
        ("queues.#.shards|@flatten|#", 3.0),
        (r#"queues.#.shards|@flatten:{"deep":true}.#"#, 4.0),
        ("by_pod.@keys.#", 2.0),
        ("by_pod|@values|1.busy", 5.0),
        ("queues.@join.n", 9.0),
        ("body.@fromstr.depth", 6.0),
        ("@dig:busy|0", 5.0),
        ("[missing,!2].0", 2.0),
        ("by_pod.web-c.[busy,!2].0", 2.0),
        ("queues.#(name==none)|[n,!0].0", 0.0),
    ];
    check("json", QUEUES, &cases);
    check("json", "42\n", &[("@this", 42.0)]);
    check("json", "{\"n\": 1}\n{\"n\": 2}\n", &[("n", 1.0), ("..#", 2.0), ("..1.n", 2.0)]);
}

#[test]
fn a_string_is_read_as_a_quantity() {
    for (text, value) in [("12", 12.0), ("1.5Ki", 1536.0), ("500u", 0.0005), ("2e3", 2000.0), ("-1E", -1e18)] {
        assert_eq!(find("json", "n", &format!(r#"{{"n": "{text}"}}"#)), Ok(value), "{text}");
    }
}

#[test]
fn nan_in_one_field_does_not_hide_the_others() {
    let reply = r#"{"mean": NaN, "range": [-Infinity, Infinity], "NaN \" Infinity": 1, "n": 2}"#;
    check("json", reply, &[("n", 2.0), ("NaN \" Infinity", 1.0)]);
    assert!(find("json", "mean", reply).unwrap_err().contains("neither a finite number"));
}

#[test]
fn what_is_not_a_number_is_an_error_and_never_zero() {
    let deep = "[".repeat(100_000);
    let values = ["12", "null}", "\"many\"}", "true}", "\"\"}", "\"inf\"}", "\"1e3Ki\"}", "1e999}", "1,5}"];
    let replies = values.map(|value| format!(r#"{{"n": {value}"#));
    for reply in replies.iter().map(String::as_str).chain(["{}", "", &deep]) {
        assert!(find("json", "n", reply).is_err(), "{reply}");
    }
    for reply in ["n NaN", "n +Inf", "n"] {
        assert!(find("prometheus", "n", reply).is_err(), "{reply}");
    }
    assert!(find("json", "missing|@keys|#", "{}").unwrap_err().contains("nothing at"));
}

#[test]
fn a_location_that_podfit_cannot_follow_is_refused_by_name() {
    for (path, cause) in [
        ("queues[0]", "a.0.b"),
        ("$.n", "a.0.b"),
        ("a.@group.#", "the modifier \"@group\" is not supported"),
        ("{a,b}.a", "building an object"),
        ("a.#(b==1 && c==2).n", "no && or ||"),
        ("a.#(b==1", "not closed"),
        (&"a.".repeat(64), "64 parts"),
        (&format!("{}a{}", "[".repeat(8), "]".repeat(8)), "8 deep"),
        (&"a".repeat(1025), "1024 bytes"),
    ] {
        let message = find("json", path, "{}").unwrap_err();
        assert!(message.contains(cause), "{path}: {message}");
    }
    assert!(find("xml", "n", "").unwrap_err().contains("json, yaml, prometheus"));
}

#[test]
fn a_path_or_reply_that_multiplies_the_work_is_refused() {
    assert_eq!(find("json", "open*", r#"{"open_orders": 2}"#), Ok(2.0));
    let long_key = format!(r#"{{"{}": 1}}"#, "a".repeat(20_000));
    assert!(find("json", "*a*a*a*a*a*a*b", &long_key).unwrap_err().contains("nothing at"));
    assert!(find("json", &format!("*{}b", "a".repeat(500)), &long_key).unwrap_err().contains("24 times"));
    assert!(find("json", &format!("{}#", "[@this,@this].".repeat(20)), "[1]").unwrap_err().contains("simpler path"));
    let deep = format!("{}{}", "[".repeat(100), "]".repeat(100));
    assert!(find("json", "@dig:n|#", &deep).unwrap_err().contains("64 deep"));

    let doubling = (1..40).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}]\n", level - 1));
    let laughs = format!("l0: &l0 ha\n{}", doubling.collect::<String>());
    assert!(find("yaml", "n", &laughs).unwrap_err().contains("aliases"));
    assert!(find("json", "n", &" ".repeat(MAX_REPLY_BYTES + 1)).unwrap_err().contains("over 1048576 bytes"));
}

#[test]
fn yaml_is_read_as_go_reads_it() {
    assert_eq!(find("yaml", "queues.1.n", "queues:\r\n- n: 1\r\n- n: 2\r\n"), Ok(2.0));
    let reply = "
base: &base {size: 1_000, mask: 0x1f, mode: 017, padded: 019, ratio: -.5, memory: 1Ki, quoted: '017'}
copy: *base
own: {size: 2, <<: *base}
late: {<<: [{size: 3}, *base], mask: 4}
200: 5
---
200: 6
";
    let cases = [
        ("base.size", 1000.0),
        ("base.mode", 15.0),
        ("base.padded", 19.0),
        ("base.ratio", -0.5),
        ("base.memory", 1024.0),
        ("base.quoted", 17.0),
        ("copy.mask", 31.0),
        ("own.size", 2.0),
        ("own.mask", 31.0),
        ("late.size", 3.0),
        ("late.mask", 4.0),
        ("200", 5.0),
    ];
    check("yaml", reply, &cases);
    for reply in ["n: .inf", "n:", "n: [1", "n: &a [*a]", ""] {
        assert!(find("yaml", "n", reply).is_err(), "{reply}");
    }
}

#[test]
fn the_first_series_with_the_name_and_labels_is_read() {
    let reply = concat!(
        "# TYPE open gauge\r\nopen_total 9\r\nopen{q=\"a} \\\"x\",z=\"1\"} 1\r\nopen{z=\"1\", q=\"b\",} 2e1 17\r\n",
        "{\"http.requests\",\"status.code\"=\"200\"} 3\n",
    );
    let cases = [
        ("open", 1.0),
        ("open{ q = 'b' }", 20.0),
        ("open{q='a} \"x'}", 1.0),
        ("{__name__=\"open\",q=`b`}", 20.0),
        (r#"{"http.requests", "status.code"="200"}"#, 3.0),
    ];
    check("prometheus", reply, &cases);
    assert!(find("prometheus", r#"open{q="c"}"#, reply).unwrap_err().contains("no matching series"));
    assert!(find("prometheus", r#"open{q!="b"}"#, reply).unwrap_err().contains("valueLocation"));
}

#[test]
fn no_message_quotes_the_reply() {
    for format in ["json", "yaml", "prometheus"] {
        for reply in [r#"{"n": "secret"}"#, r#"{"n": secret"#, "n: *secret", "n secret"] {
            assert!(!find(format, "n", reply).unwrap_err().contains("secret"), "{format}: {reply}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_path_gives_a_number_or_a_message(path in r#"(a\.)?(#\()?([an0é.|#()"=<!%~*?@\\]|@this|@join){0,8}"#) {
        let found = find("json", &path, r#"{"a": [{"n": 1, "é": "é"}, 2], "n": 3}"#);
        prop_assert!(found.map_or_else(|message| !message.is_empty(), f64::is_finite));
    }
}
