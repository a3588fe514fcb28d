//! Rewrites the first document of a YAML reply as JSON text, one event at a time.
//!
//! An alias is a copy of its anchor's text. A budget counts every copy, so a small reply cannot grow into a large one.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};

use super::{json, number};
use crate::budget::Budget;
use crate::error::{Result, refuse};

const MAX_JSON_BYTES: usize = 3 << 20;
/// About what the parser and this module keep for an anchor, apart from its text.
const BYTES_PER_ANCHOR: usize = 256;

pub fn to_json(reply: &str) -> Result<String> {
    let budget = Budget::new(MAX_JSON_BYTES, "the reply is over 3 MiB as JSON, with its aliases written out");
    let mut writer = Writer { json: String::new(), open: Vec::new(), anchors: HashMap::new(), budget };
    for event in Parser::new_from_str(reply) {
        match event {
            Ok((Event::DocumentEnd, _)) => break,
            Ok((event, _)) => writer.event(event)?,
            Err(error) => refuse!("the reply is not YAML: see its line {}", error.marker().line()),
        }
    }
    Ok(writer.json)
}

struct Writer {
    json: String,
    /// The sequences and mappings that have not ended yet, from the outermost.
    open: Vec<Collection>,
    anchors: HashMap<usize, String>,
    budget: Budget,
}

struct Collection {
    /// Where its text starts.
    start: usize,
    /// The parser's number for its anchor, or 0.
    anchor: usize,
    next: Next,
    /// The mappings that `<<` has named, as JSON. Their members go last, so that a search finds the mapping's own first.
    merged: String,
}

/// What the next node of a collection is.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Item,
    Key,
    Value,
    /// The value of the key `<<`.
    Merge,
}

impl Writer {
    fn event(&mut self, event: Event) -> Result<()> {
        let is_key = self.open.last().is_some_and(|parent| parent.next == Next::Key);
        match event {
            Event::Scalar(text, ScalarStyle::Plain, ..) if is_key && text == "<<" => {
                if let Some(parent) = self.open.last_mut() {
                    parent.next = Next::Merge;
                }
                Ok(())
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_string = is_key || style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix() == "str");
                self.leaf(&if is_string { string(&text) } else { plain(&text) }, anchor)
            }
            Event::Alias(anchor) => match self.anchors.get(&anchor).cloned() {
                Some(text) if !is_key || text.starts_with('"') => self.leaf(&text, 0),
                Some(text) => self.leaf(&string(&text), 0),
                None => refuse!("the reply has an alias inside its own anchor"),
            },
            Event::SequenceStart(..) | Event::MappingStart(..) if is_key => {
                refuse!("the reply has a list or a mapping as a key, which is not supported")
            }
            Event::SequenceStart(_, anchor, _) => self.begin("[", anchor, Next::Item),
            Event::MappingStart(_, anchor, _) => self.begin("{", anchor, Next::Key),
            Event::SequenceEnd => self.end("]"),
            Event::MappingEnd => self.end("}"),
            _ => Ok(()),
        }
    }

    fn write(&mut self, text: &str) -> Result<()> {
        self.budget.spend(text.len())?;
        self.json.push_str(text);
        Ok(())
    }

    fn leaf(&mut self, text: &str, anchor: usize) -> Result<()> {
        let start = self.json.len();
        self.write(text)?;
        self.finish_node(start, anchor)
    }

    fn begin(&mut self, bracket: &str, anchor: usize, next: Next) -> Result<()> {
        self.open.push(Collection { start: self.json.len(), anchor, next, merged: String::new() });
        self.write(bracket)
    }

    fn end(&mut self, bracket: &str) -> Result<()> {
        let Some(collection) = self.open.pop() else { return Ok(()) };
        let sources = json::values(&collection.merged).flat_map(|source| json::items(source).chain([source]));
        for (key, value) in sources.flat_map(json::members) {
            self.write(&format!("{key}:{value},"))?;
        }
        if self.json.ends_with(',') {
            self.json.pop();
        }
        self.write(bracket)?;
        self.finish_node(collection.start, collection.anchor)
    }

    /// Records the node whose text begins at `start`, and writes the separator that follows it.
    fn finish_node(&mut self, start: usize, anchor: usize) -> Result<()> {
        if anchor != 0 {
            self.budget.spend(BYTES_PER_ANCHOR + self.json.len() - start)?;
            self.anchors.insert(anchor, self.json[start..].to_owned());
        }
        let Some(parent) = self.open.last_mut() else { return Ok(()) };
        let (separator, next) = match parent.next {
            Next::Item => (",", Next::Item),
            Next::Key => (":", Next::Value),
            Next::Value => (",", Next::Key),
            Next::Merge => {
                parent.merged += &self.json.split_off(start);
                parent.merged.push(',');
                ("", Next::Key)
            }
        };
        parent.next = next;
        self.write(separator)
    }
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The JSON for a scalar without quotes, whose spelling decides its type.
fn plain(text: &str) -> String {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => "null".to_owned(),
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => text.to_lowercase(),
        _ => plain_number(text).unwrap_or_else(|| string(text)),
    }
}

/// Go's YAML also reads `1_000`, `0x1f`, `0b11`, `0o17`, and `017` as octal.
fn plain_number(text: &str) -> Option<String> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let sign = if text.starts_with('-') { "-" } else { "" };
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)].into_iter().find_map(|(prefix, base)| {
        let digits = unsigned.strip_prefix(prefix).filter(|digits| !digits.starts_with('+'))?;
        u64::from_str_radix(digits, base).ok()
    });
    match prefixed {
        Some(integer) => Some(format!("{sign}{integer}")),
        None => number::finite(&text).map(|float| serde_json::Value::from(float).to_string()),
    }
}
