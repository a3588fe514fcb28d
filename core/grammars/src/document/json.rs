//! JSON values as slices of the reply's own text.

use std::borrow::Cow;

use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::error::{Result, refuse};

/// Checks that `reply` is one or more whole JSON values, so that a reply that was cut short gives no number.
pub fn validate(reply: &str) -> Result<Cow<'_, str>> {
    let reply = null_for_non_finite(reply.trim());
    if reply.is_empty() {
        refuse!("the reply is not JSON: it is empty");
    }
    if let Some(error) = Deserializer::from_str(&reply).into_iter::<&RawValue>().find_map(|value| value.err()) {
        refuse!("the reply is not JSON: see its line {}, column {}", error.line(), error.column());
    }
    Ok(reply)
}

/// Python writes `NaN` and `Infinity` into JSON, and KEDA reads the other fields of such a reply.
fn null_for_non_finite(reply: &str) -> Cow<'_, str> {
    if !reply.contains("NaN") && !reply.contains("Infinity") {
        return reply.into();
    }
    let mut mended = String::with_capacity(reply.len());
    let mut rest = reply;
    while !rest.is_empty() {
        let (outside, from_quote) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        mended += &outside.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null");
        let (string, after) = from_quote.split_at(quoted_length(from_quote).unwrap_or(from_quote.len()));
        mended += string;
        rest = after;
    }
    mended.into()
}

/// The length of the quoted string at the start of `text`, with both its quotes. A backslash escapes what follows it.
pub fn quoted_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    let (_, quote) = bytes.next()?;
    while let Some((position, byte)) = bytes.next() {
        if byte == quote {
            return Some(position + 1);
        }
        if byte == b'\\' {
            bytes.next();
        }
    }
    None
}

/// The values that follow one another in valid JSON `text`, up to a closing bracket.
pub fn values(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        if text.is_empty() || text.starts_with([']', '}']) {
            return None;
        }
        let value = Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get();
        text = &text[value.len()..];
        Some(value)
    })
}

/// The items of an array. Any other value has none.
pub fn items(value: &str) -> impl Iterator<Item = &str> {
    values(value.strip_prefix('[').unwrap_or_default())
}

/// The keys, still in quotes, and the values of an object. Any other value has none.
pub fn members(value: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut values = values(value.strip_prefix('{').unwrap_or_default());
    std::iter::from_fn(move || Some((values.next()?, values.next()?)))
}

/// The items of an array, or the values of an object.
pub fn children(value: &str) -> impl Iterator<Item = &str> {
    items(value).chain(members(value).map(|(_, value)| value))
}

/// The text of a string value.
pub fn string(value: &str) -> Option<Cow<'_, str>> {
    let inside = value.strip_prefix('"')?.strip_suffix('"')?;
    if inside.contains('\\') { serde_json::from_str(value).ok().map(Cow::Owned) } else { Some(inside.into()) }
}
