//! Finds one number in an application's reply: JSON, YAML or Prometheus text.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::metadata::number;

const LONGEST_PATH: usize = 256;

/// Where in a reply the number is.
#[derive(Debug)]
pub enum Location {
    /// A GJSON path.
    Json(String),
    /// The same, in YAML.
    Yaml(String),
    /// The first series that has this name and these labels.
    Series(Series),
}

/// A metric name with labels, as a selector or at the start of a line.
#[derive(Debug)]
pub struct Series {
    name: String,
    labels: Vec<(String, String)>,
}

impl Location {
    /// Reads `valueLocation` for a `format`.
    pub fn parse(format: &str, location: &str) -> Result<Self> {
        // GJSON's multipaths build new documents, whose size can double at each step, and each further wildcard
        // multiplies the time of a match by the length of the key.
        let path = || {
            ensure!(location.len() <= LONGEST_PATH, "metadata.valueLocation is over {LONGEST_PATH} bytes");
            ensure!(!location.contains(['[', '{']), "metadata.valueLocation is {location:?}; write it like a.0.b");
            let cheap = location.matches('*').count() <= 1 && !location.contains("@pretty");
            ensure!(cheap, "metadata.valueLocation may have one * at most, and no @pretty");
            Ok(location.to_owned())
        };
        match format {
            "json" => path().map(Self::Json),
            "yaml" => path().map(Self::Yaml),
            "prometheus" => match Series::parse(location) {
                Some((series, "")) => Ok(Self::Series(series)),
                _ => bail!(r#"metadata.valueLocation is {location:?}; write it like name{{label="value"}}"#),
            },
            _ => bail!("metadata.format is {format:?}; supported: json, yaml, prometheus"),
        }
    }

    /// The number at this location. Messages never quote the reply, which its reader may not be meant to see.
    pub fn find(&self, reply: &str) -> Result<f64> {
        let reply = reply.trim_start_matches('\u{feff}');
        match self {
            Self::Json(path) => at_path(&serde_json::from_str(reply).context("the reply is not JSON")?, path),
            Self::Yaml(path) => {
                // Each alias is a copy, so a small reply could fill the worker's memory.
                let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_aliases: 0 } };
                let document = serde_saphyr::from_str_with_options(reply, options).ok();
                at_path(&document.context("the reply is not YAML, or has aliases")?, path)
            }
            Self::Series(wanted) => {
                let lines = reply.lines().map(str::trim).filter(|line| line.starts_with(&wanted.name));
                let found = lines.filter_map(Series::parse).find(|(series, _)| wanted.selects(series));
                let (_, rest) = found.with_context(|| format!("the reply has no matching series {}", wanted.name))?;
                let value = rest.split_whitespace().next().and_then(|value| number(value).ok());
                value.with_context(|| format!("the series {} has no finite number", wanted.name))
            }
        }
    }
}

fn at_path(document: &Value, path: &str) -> Result<f64> {
    let json = document.to_string();
    let value = gjson::get(&json, path);
    ensure!(value.exists(), "the reply has nothing at {path:?}");
    let number = match value.kind() {
        gjson::Kind::Number => Some(value.f64()),
        gjson::Kind::String => crate::quantity::parse(value.str()).ok().map(|milli| milli as f64 / 1000.0),
        _ => None,
    };
    number.with_context(|| format!("the value at {path:?} is neither a number nor a quantity"))
}

impl Series {
    /// Reads `name{label="value",...}` from the start of `text`, and returns what follows.
    fn parse(text: &str) -> Option<(Self, &str)> {
        let (name, mut rest) = identifier(text)?;
        let mut labels = Vec::new();
        if let Some(inside) = rest.strip_prefix('{') {
            rest = inside.trim_start();
            while !rest.starts_with('}') {
                let (label, after_label) = identifier(rest)?;
                let (value, after_value) = quoted(after_label.strip_prefix('=')?.trim_start())?;
                labels.push((label.to_owned(), value.to_owned()));
                rest = after_value.trim_start().trim_start_matches(',').trim_start();
            }
            rest = &rest[1..];
        }
        Some((Self { name: name.to_owned(), labels }, rest))
    }

    fn selects(&self, series: &Self) -> bool {
        self.name == series.name && self.labels.iter().all(|label| series.labels.contains(label))
    }
}

fn identifier(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':').unwrap_or(text.len());
    (end > 0).then(|| (&text[..end], text[end..].trim_start()))
}

/// Splits off a quoted string. Escapes stay as written, since selectors and replies write them alike.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
    let inside = &text[1..];
    let mut escaped = false;
    let end = inside.find(|c| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    })?;
    Some((&inside[..end], &inside[end + 1..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn find(format: &str, location: &str, reply: &str) -> Result<f64, String> {
        Location::parse(format, location).and_then(|location| location.find(reply)).map_err(|error| error.to_string())
    }

    #[test]
    fn json_paths_reach_numbers_quantities_lengths_and_matches() {
        let reply =
            "\u{feff}{\"queues\": [{\"name\": \"a\", \"n\": \"250m\"}, {\"name\": \"b\", \"n\": 7}], \"x.y\": 3}";
        for (path, value) in
            [("queues.0.n", 0.25), ("queues.#", 2.0), (r#"queues.#(name=="b").n"#, 7.0), (r"x\.y", 3.0)]
        {
            assert_eq!(find("json", path, reply), Ok(value), "{path}");
        }
        assert_eq!(find("yaml", "queues.1.n", "queues:\r\n- n: 1\r\n- n: 2\r\n"), Ok(2.0));
    }

    #[test]
    fn what_is_not_a_number_is_an_error_and_never_zero() {
        let deep = "[".repeat(100_000);
        for reply in [r#"{"n": 12"#, "{}", r#"{"n": null}"#, r#"{"n": "many"}"#, r#"{"n": true}"#, "", &deep] {
            assert!(find("json", "n", reply).is_err());
        }
        for reply in ["n NaN", "n +Inf", "n"] {
            assert!(find("prometheus", "n", reply).is_err(), "{reply}");
        }
        assert!(find("json", "queues[0]", "{}").unwrap_err().contains("a.0.b"));
        assert!(find("xml", "n", "").unwrap_err().contains("json, yaml, prometheus"));
    }

    #[test]
    fn a_path_or_reply_that_multiplies_the_work_is_refused() {
        assert_eq!(find("json", "open*", r#"{"open_orders": 2}"#), Ok(2.0));
        assert!(find("json", "*a*a*b", "{}").unwrap_err().contains("one *"));
        assert!(find("yaml", "b", "a: &a 1\nb: *a\n").unwrap_err().contains("aliases"));
    }

    #[test]
    fn the_first_series_with_the_name_and_labels_is_read() {
        let reply =
            "# TYPE open gauge\r\nopen_total 9\r\nopen{q=\"a} \\\"x\",z=\"1\"} 1\r\nopen{z=\"1\", q=\"b\",} 2e1 17\r\n";
        assert_eq!(find("prometheus", "open", reply), Ok(1.0));
        assert_eq!(find("prometheus", "open{ q = 'b' }", reply), Ok(20.0));
        assert!(find("prometheus", r#"open{q="c"}"#, reply).unwrap_err().contains("no matching series"));
        assert!(find("prometheus", r#"open{q!="b"}"#, reply).unwrap_err().contains("valueLocation"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn any_path_gives_a_number_or_a_message(path in r#"(a\.)?(#\()?([an0é.|#()"=<!%~*?@\\]|@this|@join){0,8}"#) {
            let found = find("json", &path, r#"{"a": [{"n": 1, "é": "é"}, 2], "n": 3}"#);
            prop_assert!(found.map_or_else(|message| !message.is_empty(), f64::is_finite));
        }
    }
}
