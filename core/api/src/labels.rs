//! Label sets and the selectors that match them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};

/// An object's labels, packed into one allocation as `key=value,key=value`. Kubernetes allows neither separator in a
/// key or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Arc<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut packed = String::new();
        for (key, value) in pairs {
            packed.extend([key.as_ref(), "=", value.as_ref(), ","]);
        }
        Self(packed.as_str().into())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of labels")
            }

            fn visit_unit<E>(self) -> Result<Labels, E> {
                Ok(Labels::default())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                std::iter::from_fn(|| map.next_entry::<String, String>().transpose()).collect()
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// A label selector: all its requirements must hold, so an empty one matches everything. It reads from the
/// `matchLabels`/`matchExpressions` form, and parses from and prints as the text form (`app=web,tier in (a,b)`).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Structured")]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Requirement {
    key: Box<str>,
    operator: Operator,
    #[serde(default)]
    values: Box<[Box<str>]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Structured {
    match_labels: Labels,
    match_expressions: Option<Vec<Requirement>>,
}

impl From<Structured> for Selector {
    fn from(structured: Structured) -> Self {
        let mut requirements = Self::from(&structured.match_labels).0;
        requirements.extend(structured.match_expressions.into_iter().flatten());
        requirements.shrink_to_fit();
        Self(requirements)
    }
}

impl From<&Labels> for Selector {
    fn from(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value])).collect())
    }
}

impl Selector {
    /// Reads a bare list of expressions.
    pub(crate) fn from_expressions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the requirement that a label has one of these values.
    pub(crate) fn require<'a>(&mut self, key: &str, values: impl IntoIterator<Item = &'a str>) {
        self.0.push(Requirement::new(key, Operator::In, values));
    }

    /// The value that a label must have, if the selector allows only one.
    pub(crate) fn only_value(&self, key: &str) -> Option<&str> {
        self.0.iter().find_map(|requirement| match (requirement.operator, &*requirement.values) {
            (Operator::In, [value]) if *requirement.key == *key => Some(&**value),
            _ => None,
        })
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key))
    }

    /// The same for labels that are held some other way.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.holds(label(&requirement.key)))
    }
}

impl Requirement {
    fn new<'a>(key: &str, operator: Operator, values: impl IntoIterator<Item = &'a str>) -> Self {
        Self { key: key.trim().into(), operator, values: values.into_iter().map(|value| value.trim().into()).collect() }
    }

    fn holds(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|wanted| **wanted == *value));
        let numbers = || value?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        const INFIX: [(&str, Operator); 5] = [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (">", Operator::Gt),
            ("<", Operator::Lt),
        ];
        let requirement = if let Some((head, values)) = text.split_once('(') {
            let (key, operator) = match head.trim().rsplit_once(' ')? {
                (key, "in") => (key, Operator::In),
                (key, "notin") => (key, Operator::NotIn),
                _ => return None,
            };
            Self::new(key, operator, values.strip_suffix(')')?.split(','))
        } else if let Some(((key, value), operator)) = INFIX.iter().find_map(|(s, op)| Some((text.split_once(s)?, *op)))
        {
            Self::new(key, operator, [value])
        } else if let Some(key) = text.strip_prefix('!') {
            Self::new(key, Operator::DoesNotExist, [])
        } else {
            Self::new(text, Operator::Exists, [])
        };
        let plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let valid =
            !requirement.key.is_empty() && plain(&requirement.key) && requirement.values.iter().all(|v| plain(v));
        valid.then_some(requirement)
    }
}

/// The text is not a label selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a label requirement; write one such as app=web, tier!=db, env in (a,b) or !legacy")]
pub struct SelectorError(String);

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut in_list = false;
        let parts = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        (parts.map(str::trim).filter(|part| !part.is_empty()))
            .map(|part| Requirement::parse(part).ok_or_else(|| SelectorError(part.into())))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, operator, values }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            let list = values.join(",");
            match operator {
                Operator::In if values.len() == 1 => write!(f, "{key}={list}"),
                Operator::In => write!(f, "{key} in ({list})"),
                Operator::NotIn => write!(f, "{key} notin ({list})"),
                Operator::Exists => write!(f, "{key}"),
                Operator::DoesNotExist => write!(f, "!{key}"),
                Operator::Gt => write!(f, "{key}>{list}"),
                Operator::Lt => write!(f, "{key}<{list}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_selectors_match_and_print_back() {
        let labels: Labels = [("app", "web"), ("cores", "8"), ("blank", "")].into_iter().collect();
        for (text, matches) in [
            ("", true),
            ("app=web, cores>4", true),
            ("app==db", false),
            ("app in (db, web),!tier", true),
            ("app notin (web)", false),
            ("tier!=db,blank,blank=", true),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
        for text in ["app in (a", "=web", "app is (a)", "a b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
