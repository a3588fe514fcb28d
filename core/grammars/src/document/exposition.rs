//! Finds a series in Prometheus' text format.

use std::borrow::Cow;

use super::{json, number};
use crate::error::{Result, quote, refuse};

const NAME_LABEL: &str = "__name__";

/// `name{label="value"}`, `{__name__="name"}` or `{"dotted.name", "dotted.label"="value"}`.
#[derive(Clone, Debug)]
pub struct Selector {
    name: String,
    /// The labels that a series must have, apart from its name.
    labels: Vec<(String, String)>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let mut name = None;
        let mut labels = Vec::new();
        let rest = read_series(text.trim(), |label, value| match label {
            NAME_LABEL => name = Some(value.to_owned()),
            _ => labels.push((label.to_owned(), value.to_owned())),
        });
        match (name, rest) {
            (Some(name), Some("")) => Ok(Self { name, labels }),
            _ => refuse!(r#"write it like name{{label="value"}}, with no other operator than ="#),
        }
    }

    /// The value of the first series that has this name and these labels.
    pub fn find(&self, reply: &str) -> Result<f64> {
        let mut lines = reply.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let Some(sample) = lines.find_map(|line| self.sample_in(line)) else {
            refuse!("the reply has no matching series {}", quote(&self.name));
        };
        match sample.split_whitespace().next().and_then(number::finite) {
            Some(value) => Ok(value),
            None => refuse!("the series {} has no finite number", quote(&self.name)),
        }
    }

    /// What follows the labels, if this selects the series on `line`.
    fn sample_in<'a>(&self, line: &'a str) -> Option<&'a str> {
        let mut has_name = false;
        let mut found = vec![false; self.labels.len()];
        let rest = read_series(line, |label, value| {
            has_name |= label == NAME_LABEL && value == self.name;
            for (found, wanted) in found.iter_mut().zip(&self.labels) {
                *found |= wanted.0 == label && wanted.1 == value;
            }
        })?;
        (has_name && !found.contains(&false)).then_some(rest)
    }
}

/// Reads the series at the start of `text`, and returns what follows it. `visit` gets each label, and the name as one.
fn read_series(text: &str, mut visit: impl FnMut(&str, &str)) -> Option<&str> {
    let mut rest = text;
    if let Some((name, after)) = identifier(rest) {
        visit(NAME_LABEL, &name);
        rest = after;
    }
    let Some(inside) = rest.strip_prefix('{') else { return Some(rest) };
    rest = inside.trim_start();
    while !rest.starts_with('}') {
        let is_quoted = rest.starts_with(QUOTES);
        let (label, after_label) = if is_quoted { quoted(rest)? } else { identifier(rest)? };
        rest = match after_label.strip_prefix('=') {
            Some(after_sign) => {
                let (value, after_value) = quoted(after_sign.trim_start())?;
                visit(&label, &value);
                after_value
            }
            None if is_quoted => {
                visit(NAME_LABEL, &label);
                after_label
            }
            None => return None,
        };
        rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
    }
    Some(&rest[1..])
}

const QUOTES: [char; 3] = ['"', '\'', '`'];

fn identifier(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':').unwrap_or(text.len());
    (end > 0).then(|| (text[..end].into(), text[end..].trim_start()))
}

/// Splits off a quoted string, and resolves its escapes. There are none between backticks.
fn quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    if let Some(raw) = text.strip_prefix('`') {
        return raw.split_once('`').map(|(inside, rest)| (inside.into(), rest.trim_start()));
    }
    if !text.starts_with(QUOTES) {
        return None;
    }
    let (string, rest) = text.split_at(json::quoted_length(text)?);
    let inside = &string[1..string.len() - 1];
    let value = if inside.contains('\\') { unescape(inside)?.into() } else { inside.into() };
    Some((value, rest.trim_start()))
}

fn unescape(text: &str) -> Option<String> {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        plain.push(match characters.next()? {
            'n' => '\n',
            't' => '\t',
            escaped @ ('\\' | '"' | '\'') => escaped,
            _ => return None,
        });
    }
    Some(plain)
}
