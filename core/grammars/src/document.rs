//! Finds one number in an application's reply: JSON, YAML or Prometheus text.
//!
//! No tree of values is built. The time and the memory are at most a fixed multiple of the reply's size.

mod exposition;
mod json;
mod number;
mod path;
mod pattern;
mod search;
#[cfg(test)]
mod tests;
mod yaml;

use crate::error::{Error, Result, quote, refuse};
use exposition::Selector;
use path::Path;
use search::Search;

/// The size of the largest reply that is read.
pub const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_LOCATION_BYTES: usize = 1024;

/// Where in a reply the number is.
#[derive(Clone, Debug)]
pub struct Location {
    text: String,
    format: Format,
}

#[derive(Clone, Debug)]
enum Format {
    Json(Path),
    Yaml(Path),
    Prometheus(Selector),
}

impl Location {
    /// Reads `valueLocation` for a `format`.
    pub fn parse(format: &str, location: &str) -> Result<Self> {
        if location.len() > MAX_LOCATION_BYTES {
            refuse!("metadata.valueLocation is over {MAX_LOCATION_BYTES} bytes");
        }
        let format = match format {
            "json" => Path::parse(location).map(Format::Json),
            "yaml" => Path::parse(location).map(Format::Yaml),
            "prometheus" => Selector::parse(location).map(Format::Prometheus),
            // KEDA lists `xml` too, but its decoder fails on every reply.
            _ => refuse!("metadata.format is {}; supported: json, yaml, prometheus", quote(format)),
        };
        let format =
            format.map_err(|cause| Error(format!("metadata.valueLocation is {}: {cause}", quote(location))))?;
        Ok(Self { text: location.to_owned(), format })
    }

    /// The finite number at this location.
    pub fn find(&self, reply: &[u8]) -> Result<f64> {
        if reply.len() > MAX_REPLY_BYTES {
            refuse!("the reply is over {MAX_REPLY_BYTES} bytes");
        }
        let reply = String::from_utf8_lossy(reply);
        let reply = reply.trim_start_matches('\u{feff}');
        match &self.format {
            Format::Json(path) => self.number_at(path, &json::validate(reply)?),
            Format::Yaml(path) => self.number_at(path, &yaml::to_json(reply)?),
            Format::Prometheus(selector) => selector.find(reply),
        }
    }

    fn number_at(&self, path: &Path, document: &str) -> Result<f64> {
        let Some(value) = Search::new(document.len()).run(path, document)? else {
            // JSONPath and jq are the usual mix-ups.
            let is_foreign = self.text.starts_with(['$', '.']) || self.text.contains('[');
            let hint = if is_foreign { "; write a GJSON path like a.0.b" } else { "" };
            refuse!("the reply has nothing at {}{hint}", quote(&self.text));
        };
        let number = match json::string(&value) {
            Some(text) => number::quantity(&text),
            None => number::finite(&value),
        };
        match number {
            Some(number) => Ok(number),
            None => refuse!("the value at {} is neither a finite number nor a quantity", quote(&self.text)),
        }
    }
}
