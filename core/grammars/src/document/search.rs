//! Follows a GJSON path through valid JSON text.
//!
//! A value is a slice of that text, unless a step has to build a new array or object. Two budgets count the bytes that
//! are read and the bytes that are built. What is missing stays missing: no modifier turns it into an empty array,
//! whose length would read as 0.

use std::borrow::Cow;
use std::collections::HashMap;

use super::path::{Condition, Modifier, Operator, Path, Step};
use super::{json, pattern};
use crate::budget::Budget;
use crate::error::{Result, refuse};

/// How often a path may read the whole document.
const PASSES: usize = 24;
/// How many copies of the document a path may build.
const COPIES: usize = 3;
/// A small document gets the budgets of one of this size.
const MIN_BYTES: usize = 16 << 10;
/// The deepest nesting that `@dig` and a deep `@flatten` follow.
const MAX_DEPTH: usize = 64;

/// What a default such as `[a,!0]` is applied to when the value before it does not exist.
const MISSING: &str = "";

type Found<'a> = Result<Option<Cow<'a, str>>>;

pub struct Search {
    reading: Budget,
    building: Budget,
}

impl Search {
    pub fn new(document_bytes: usize) -> Self {
        let bytes = document_bytes.max(MIN_BYTES);
        Self {
            reading: Budget::new(PASSES * bytes, "the path reads the reply more than 24 times; use a simpler path"),
            building: Budget::new(COPIES * bytes, "the path builds over 3 times the reply's size; use a simpler path"),
        }
    }

    /// The value at `path` in a `document` of one or more values.
    pub fn run<'a>(mut self, path: &Path, document: &'a str) -> Found<'a> {
        match json::values(document).next() {
            Some(first) if !path.json_lines => self.path(path, first),
            _ => self.path(path, document),
        }
    }

    fn path<'a>(&mut self, path: &Path, root: &'a str) -> Found<'a> {
        let mut found = Some(if path.json_lines { self.array(json::values(root))?.into() } else { root.into() });
        for stage in &path.stages {
            found = match found {
                Some(value) => self.steps_from(stage, value)?,
                None if stage[0].has_default() => self.steps(stage, MISSING)?,
                None => return Ok(None),
            };
        }
        Ok(found)
    }

    /// As `steps`, from a value that may have been built.
    fn steps_from<'a>(&mut self, steps: &[Step], value: Cow<'a, str>) -> Found<'a> {
        match value {
            Cow::Borrowed(value) => self.steps(steps, value),
            built if steps.is_empty() => Ok(Some(built)),
            Cow::Owned(built) => Ok(self.steps(steps, &built)?.map(|found| found.into_owned().into())),
        }
    }

    fn steps<'a>(&mut self, steps: &[Step], value: &'a str) -> Found<'a> {
        let Some((step, rest)) = steps.split_first() else { return Ok((value != MISSING).then(|| value.into())) };
        self.reading.spend(value.len())?;
        let is_array = value.starts_with('[');
        let next = match step {
            Step::Key { name, has_wildcard } => {
                let item = position(name).and_then(|position| json::items(value).nth(position));
                let found = match item {
                    Some(item) => self.steps(rest, item)?,
                    None => self.member(value, name, *has_wildcard, rest)?,
                };
                let has_default = value.starts_with(['{', '[']) && rest.first().is_some_and(Step::has_default);
                return if found.is_none() && has_default { self.steps(rest, MISSING) } else { Ok(found) };
            }
            Step::Each if !is_array => return self.member(value, "#", false, rest),
            Step::Each if rest.is_empty() => Some(json::items(value).count().to_string().into()),
            Step::Each => return self.select(value, None, rest),
            Step::All(condition) if is_array => return self.select(value, Some(condition), rest),
            Step::All(_) => None,
            Step::First(condition) => self.first(value, condition)?.map(Cow::from),
            Step::Array(paths) => Some(self.gather(paths, value)?.into()),
            Step::Literal(literal) => Some(literal.clone().into()),
            Step::Modifier(modifier) => self.modify(modifier, value)?,
        };
        next.map_or(Ok(None), |next| self.steps_from(rest, next))
    }

    /// Follows `rest` from each member with a matching key, until one has a value there.
    fn member<'a>(&mut self, object: &'a str, name: &str, has_wildcard: bool, rest: &[Step]) -> Found<'a> {
        for (key, value) in json::members(object) {
            let Some(key) = json::string(key) else { continue };
            let matches = if has_wildcard { pattern::matches(name, &key, &mut self.reading)? } else { key == name };
            if matches && let Some(found) = self.steps(rest, value)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn first<'a>(&mut self, array: &'a str, condition: &Condition) -> Result<Option<&'a str>> {
        for item in json::items(array) {
            if self.meets(item, condition)? {
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    /// An array of what `rest` finds in each item that meets `condition`.
    fn select<'a>(&mut self, array: &str, condition: Option<&Condition>, rest: &[Step]) -> Found<'a> {
        let mut selected = List::default();
        for item in json::items(array) {
            if condition.map_or(Ok(true), |condition| self.meets(item, condition))?
                && let Some(found) = self.steps(rest, item)?
            {
                selected.push(&found, &mut self.building)?;
            }
        }
        Ok(Some(selected.into_array().into()))
    }

    fn gather(&mut self, paths: &[Path], value: &str) -> Result<String> {
        let mut gathered = List::default();
        for path in paths {
            if let Some(found) = self.path(path, value)? {
                gathered.push(&found, &mut self.building)?;
            }
        }
        Ok(gathered.into_array())
    }

    fn meets(&mut self, item: &str, condition: &Condition) -> Result<bool> {
        let Condition { subject, operator, operand } = condition;
        self.reading.spend(1 + operand.len() / 16)?;
        let value = match subject {
            Some(subject) if item.starts_with(['{', '[']) => self.path(subject, item)?,
            Some(_) => return Ok(false),
            None if item.starts_with(['{', '[']) => None,
            None => Some(item.into()),
        };
        if let Some(quality) = operand.strip_prefix('~') {
            let has_it = has_quality(value.as_deref(), quality);
            return Ok(has_it.is_some_and(|has_it| compare_bool(has_it, *operator, "true")));
        }
        let Some(value) = value else { return Ok(false) };
        Ok(match (operator, json::string(&value)) {
            (Operator::Exists, _) => true,
            (Operator::Like, Some(text)) => pattern::matches(operand, &text, &mut self.reading)?,
            (Operator::NotLike, Some(text)) => !pattern::matches(operand, &text, &mut self.reading)?,
            (_, Some(text)) => compare(&*text, *operator, operand.as_str()),
            (_, None) if value == "true" || value == "false" => compare_bool(value == "true", *operator, operand),
            // GJSON reads an operand that is not a number as 0.
            (_, None) => {
                value.parse().is_ok_and(|number: f64| compare(number, *operator, operand.parse().unwrap_or(0.0)))
            }
        })
    }

    fn modify<'a>(&mut self, modifier: &Modifier, value: &'a str) -> Found<'a> {
        let (is_array, is_object) = (value.starts_with('['), value.starts_with('{'));
        let built = match modifier {
            Modifier::Keys if is_object => self.array(json::members(value).map(|(key, _)| key))?,
            Modifier::Keys if is_array => self.array(json::items(value).map(|_| "null"))?,
            Modifier::Values if is_object => self.array(json::children(value))?,
            Modifier::Keys => self.array(["null"])?,
            Modifier::Values if !is_array => self.array([value])?,
            Modifier::Reverse if is_array => {
                let items = self.collect(json::items(value))?;
                self.array(items.into_iter().rev())?
            }
            Modifier::Reverse if is_object => {
                let members = self.collect(json::members(value))?;
                self.object(members.into_iter().rev())?
            }
            Modifier::Join if is_array => self.join(value)?,
            Modifier::Flatten { deep } if is_array => {
                let mut flat = List::default();
                self.flatten(value, *deep, 0, &mut flat)?;
                flat.into_array()
            }
            Modifier::Dig(path) => {
                let mut found = List::default();
                self.dig(path, value, 0, &mut found)?;
                found.into_array()
            }
            Modifier::FromString if value.starts_with('"') => {
                self.building.spend(value.len())?;
                let inner = json::string(value).unwrap_or_default();
                let Ok(inner) = json::validate(&inner) else { return Ok(None) };
                return Ok(json::values(&inner).next().map(|first| first.to_owned().into()));
            }
            // A modifier leaves a value of another type as it is.
            _ => return Ok(Some(value.into())),
        };
        Ok(Some(built.into()))
    }

    /// Merges an array's objects. A repeated key keeps its first place and gets its last value.
    fn join(&mut self, array: &str) -> Result<String> {
        let mut places = HashMap::new();
        let mut members = Vec::new();
        for member in json::items(array).flat_map(json::members) {
            let place = *places.entry(json::string(member.0)).or_insert(members.len());
            if place == members.len() {
                self.building.spend(4 * size_of_val(&member))?;
                members.push(member);
            }
            members[place].1 = member.1;
        }
        self.object(members)
    }

    fn flatten(&mut self, array: &str, deep: bool, depth: usize, flat: &mut List) -> Result<()> {
        self.descend(array, depth)?;
        for item in json::items(array) {
            if item.starts_with('[') && (deep || depth == 0) {
                self.flatten(item, deep, depth + 1, flat)?;
            } else {
                flat.push(item, &mut self.building)?;
            }
        }
        Ok(())
    }

    fn dig(&mut self, path: &Path, value: &str, depth: usize, all: &mut List) -> Result<()> {
        self.descend(value, depth)?;
        if let Some(found) = self.path(path, value)? {
            all.push(&found, &mut self.building)?;
        }
        json::children(value).try_for_each(|child| self.dig(path, child, depth + 1, all))
    }

    fn descend(&mut self, value: &str, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            refuse!("the reply nests more than {MAX_DEPTH} deep");
        }
        self.reading.spend(value.len())
    }

    fn collect<T>(&mut self, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
        items.map(|item| self.building.spend(size_of::<T>() / 2).map(|()| item)).collect()
    }

    fn array<'a>(&mut self, items: impl IntoIterator<Item = &'a str>) -> Result<String> {
        let mut list = List::default();
        for item in items {
            list.push(item, &mut self.building)?;
        }
        Ok(list.into_array())
    }

    fn object<'a>(&mut self, members: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<String> {
        let mut list = List::default();
        for (key, value) in members {
            list.push(&format!("{key}:{value}"), &mut self.building)?;
        }
        Ok(format!("{{{}}}", list.0))
    }
}

/// The inside of an array or object that is being built.
#[derive(Default)]
struct List(String);

impl List {
    fn push(&mut self, item: &str, budget: &mut Budget) -> Result<()> {
        budget.spend(item.len() + 1)?;
        if !self.0.is_empty() {
            self.0.push(',');
        }
        self.0.push_str(item);
        Ok(())
    }

    fn into_array(mut self) -> String {
        self.0.insert(0, '[');
        self.0 + "]"
    }
}

fn position(name: &str) -> Option<usize> {
    if name.starts_with('+') { None } else { name.parse().ok() }
}

fn compare<T: PartialOrd>(value: T, operator: Operator, operand: T) -> bool {
    match operator {
        Operator::Equal => value == operand,
        Operator::NotEqual => value != operand,
        Operator::Less => value < operand,
        Operator::LessOrEqual => value <= operand,
        Operator::Greater => value > operand,
        Operator::GreaterOrEqual => value >= operand,
        Operator::Exists | Operator::Like | Operator::NotLike => false,
    }
}

fn compare_bool(value: bool, operator: Operator, operand: &str) -> bool {
    match operand.parse() {
        Ok(operand) => compare(value, operator, operand),
        Err(_) => operator == Operator::NotEqual,
    }
}

/// The tests `~*`, `~null`, `~true` and `~false`, which also apply to a missing value. Other names give `None`.
fn has_quality(value: Option<&str>, quality: &str) -> Option<bool> {
    match quality {
        "*" => Some(value.is_some()),
        "null" => Some(value.is_none_or(|value| value == "null")),
        "true" => Some(truth(value) == Some(true)),
        "false" => Some(truth(value) == Some(false)),
        _ => None,
    }
}

/// Whether a value counts as true or as false. Arrays, objects and most strings count as neither.
fn truth(value: Option<&str>) -> Option<bool> {
    let value = value.unwrap_or("null");
    match json::string(value).map(|text| text.to_lowercase()).as_deref() {
        Some("true" | "t" | "1") => Some(true),
        Some("false" | "f" | "0") => Some(false),
        Some(_) => None,
        None if value == "null" => Some(false),
        None => value.parse().ok().or(value.parse().ok().map(|number: f64| number != 0.0)),
    }
}
