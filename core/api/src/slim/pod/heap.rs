//! What a container's command and environment say about its heap.
//!
//! A runtime with a declared heap will use that much one day, whatever it uses now. Each string is scanned as it is read
//! and then dropped, so no argument or variable is kept in memory.

use std::fmt;

use serde::de::{Deserializer, Visitor};
use serde::{Deserialize, de};

use crate::{Amount, Resource};

const MEBIBYTE: i64 = 1 << 20;

/// A setting that ties a program to its memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heap {
    /// The heap may grow to this size.
    Fixed(HeapSetting, Amount),
    /// The program works out its heap from the limit, so a lower limit is a smaller heap.
    FollowsLimit(HeapSetting),
    /// The size comes from a variable or a ConfigMap that podfit does not read.
    Unknown(HeapSetting),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapSetting {
    Xmx,
    MaxRamPercentage,
    MaxOldSpaceSize,
    GoMemLimit,
    LimitReference,
}

impl HeapSetting {
    /// The memory limit that a heap of this size needs. A JVM and Node.js keep code, stacks and buffers outside the heap.
    /// `GOMEMLIMIT` covers nearly all that a Go program uses.
    pub fn limit_for(self, heap: Amount) -> Amount {
        let overhead = match self {
            Self::GoMemLimit => heap.scale(1, 10),
            _ => heap.scale(1, 4).max(Resource::Memory.amount(128 * MEBIBYTE)),
        };
        Resource::Memory.ceil(heap + overhead)
    }
}

impl fmt::Display for HeapSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Xmx => "-Xmx",
            Self::MaxRamPercentage => "-XX:MaxRAMPercentage",
            Self::MaxOldSpaceSize => "--max-old-space-size",
            Self::GoMemLimit => "GOMEMLIMIT",
            Self::LimitReference => "a variable with limits.memory",
        })
    }
}

impl Heap {
    /// The setting that asks for the most care, among all those of one container.
    pub(crate) fn of(container: &str, words: impl Iterator<Item = Text>, variables: &[Variable]) -> Option<Self> {
        let from_variables = variables.iter().filter_map(|variable| variable.heap(container));
        words.filter_map(|text| text.heap).chain(from_variables).max_by_key(|heap| heap.weight())
    }

    /// A JVM ignores `MaxRAMPercentage` when it has `-Xmx`.
    fn weight(self) -> (u8, Amount) {
        match self {
            Self::FollowsLimit(HeapSetting::MaxRamPercentage) => (1, Amount::ZERO),
            Self::Fixed(HeapSetting::Xmx, heap) => (2, heap),
            Self::Fixed(_, heap) => (0, heap),
            Self::FollowsLimit(_) | Self::Unknown(_) => (3, Amount::ZERO),
        }
    }

    fn sized(setting: HeapSetting, bytes: Option<i64>) -> Self {
        bytes.map_or(Self::Unknown(setting), |bytes| Self::Fixed(setting, Resource::Memory.amount(bytes)))
    }

    /// Reads the options in an argument, a shell script or a variable such as `JAVA_TOOL_OPTIONS`.
    fn in_text(text: &str) -> Option<Self> {
        if !text.contains("-X") && !text.contains("--max") {
            return None;
        }
        let words = text.split(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | ';' | ','));
        words.filter_map(Self::in_word).max_by_key(|heap| heap.weight())
    }

    fn in_word(word: &str) -> Option<Self> {
        let after = |option: &str| Some(word.split_once(option)?.1);
        if let Some(size) = after("-Xmx").or_else(|| after("-XX:MaxHeapSize=")) {
            return Some(Self::sized(HeapSetting::Xmx, bytes(size.trim_end_matches('}'), &["", "k", "m", "g", "t"])));
        }
        if after("-XX:MaxRAMPercentage=").or_else(|| after("-XX:MaxRAMFraction=")).is_some() {
            return Some(Self::FollowsLimit(HeapSetting::MaxRamPercentage));
        }
        let rest = after("--max-old-space-size").or_else(|| after("--max_old_space_size"))?;
        if rest.starts_with("-percentage") {
            return Some(Self::FollowsLimit(HeapSetting::MaxOldSpaceSize));
        }
        let mebibytes = rest.strip_prefix('=').and_then(|size| bytes(size, &[""]));
        Some(Self::sized(HeapSetting::MaxOldSpaceSize, mebibytes.map(|size| size.saturating_mul(MEBIBYTE))))
    }
}

/// A whole number, followed by one of these units, each 1024 times the one before.
fn bytes(text: &str, units: &[&str]) -> Option<i64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = units.iter().position(|known| known.eq_ignore_ascii_case(unit))?;
    Some(digits.parse::<i64>().ok()?.saturating_mul(1 << (10 * power)))
}

/// What is kept of one string.
#[derive(Clone, Copy, Default)]
pub(crate) struct Text {
    heap: Option<Heap>,
    /// The string as a value of `GOMEMLIMIT`.
    go_bytes: Option<i64>,
    known: Known,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Known {
    #[default]
    Empty,
    GoMemLimit,
    Off,
    Other,
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scan;
        impl Visitor<'_> for Scan {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text, E> {
                let known = match text {
                    "" => Known::Empty,
                    "GOMEMLIMIT" => Known::GoMemLimit,
                    "off" => Known::Off,
                    _ => Known::Other,
                };
                let go_bytes = bytes(text.trim_end_matches('B'), &["", "Ki", "Mi", "Gi", "Ti"]);
                Ok(Text { heap: Heap::in_text(text), go_bytes, known })
            }
        }
        deserializer.deserialize_str(Scan)
    }
}

/// One entry of a container's `env`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Variable {
    name: Text,
    value: Option<Text>,
    value_from: Option<Source>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    resource_field_ref: Option<Box<ResourceField>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceField {
    container_name: String,
    resource: String,
}

impl Variable {
    fn heap(&self, container: &str) -> Option<Heap> {
        let is_go = self.name.known == Known::GoMemLimit;
        let Some(source) = &self.value_from else {
            let value = self.value?;
            if is_go && !matches!(value.known, Known::Empty | Known::Off) {
                return Some(Heap::sized(HeapSetting::GoMemLimit, value.go_bytes));
            }
            return value.heap;
        };
        let is_own_limit = source.resource_field_ref.as_ref().is_some_and(|field| {
            field.resource == "limits.memory" && (field.container_name.is_empty() || field.container_name == container)
        });
        if is_own_limit {
            return Some(Heap::FollowsLimit(if is_go { HeapSetting::GoMemLimit } else { HeapSetting::LimitReference }));
        }
        is_go.then_some(Heap::Unknown(HeapSetting::GoMemLimit))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::HeapSetting::*;
    use super::*;
    use crate::slim::Pod;

    fn heap(mut container: Value) -> Option<Heap> {
        container["name"] = "app".into();
        let pod: Pod = serde_json::from_value(json!({ "spec": { "containers": [container] } })).unwrap();
        pod.containers[0].heap.as_deref().copied()
    }

    fn variable(name: &str, value: &str) -> Value {
        json!({ "env": [{ "name": name, "value": value }] })
    }

    #[test]
    fn heaps_are_read_from_the_command_the_arguments_and_the_environment() {
        let fixed = |setting, size: &str| Some(Heap::Fixed(setting, size.parse().unwrap()));
        let reference = |name: &str, container: &str| {
            let field = json!({ "resource": "limits.memory", "containerName": container });
            json!({ "env": [{ "name": name, "valueFrom": { "resourceFieldRef": field } }] })
        };
        for (container, expected) in [
            (json!({ "command": ["java", "-Xmx768m", "-jar", "a.jar"] }), fixed(Xmx, "768Mi")),
            (json!({ "args": ["-c", "exec java \"-Xmx2G\" Main"] }), fixed(Xmx, "2Gi")),
            (json!({ "args": ["-J-Xmx1024k"] }), fixed(Xmx, "1Mi")),
            (json!({ "args": ["-Xmx$(HEAP)"] }), Some(Heap::Unknown(Xmx))),
            (variable("JAVA_OPTS", "-XX:MaxRAMPercentage=50 -Xmx1g"), fixed(Xmx, "1Gi")),
            (variable("JAVA_TOOL_OPTIONS", "-XX:MaxRAMPercentage=75.0"), Some(Heap::FollowsLimit(MaxRamPercentage))),
            (variable("NODE_OPTIONS", "--max_old_space_size=1536"), fixed(MaxOldSpaceSize, "1536Mi")),
            (variable("GOMEMLIMIT", "900MiB"), fixed(GoMemLimit, "900Mi")),
            (variable("GOMEMLIMIT", "off"), None),
            (variable("BUFFER", "900MiB"), None),
            (variable("JAVA_OPTS", "-Xms64m -Xmx99999999999999t"), Some(Heap::Fixed(Xmx, Amount::MAX))),
            (reference("GOMEMLIMIT", ""), Some(Heap::FollowsLimit(GoMemLimit))),
            (reference("LIMIT", "app"), Some(Heap::FollowsLimit(LimitReference))),
            (reference("LIMIT", "proxy"), None),
            (json!({ "command": null, "env": [{ "name": "EMPTY" }] }), None),
        ] {
            assert_eq!(heap(container.clone()), expected, "{container}");
        }
    }
}
