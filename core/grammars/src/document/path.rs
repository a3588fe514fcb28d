//! The syntax of a GJSON path.
//!
//! A path is stages with `|` between them, and a stage is steps with `.` between them. The two differ after a step that
//! selects many items: in `a.#.b.0` the steps `b.0` apply to each item, and in `a.#.b|0` the `0` applies to the list.

use super::json;
use crate::error::{Result, quote, refuse};

/// These bound the recursion of the parser and of the search.
const MAX_STEPS: usize = 64;
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub struct Path {
    /// The path starts with `..`, so the reply is a list with one JSON value on each line.
    pub json_lines: bool,
    /// At least one, and each has at least one step.
    pub stages: Vec<Vec<Step>>,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// An object's key, or a position in an array.
    Key {
        name: String,
        has_wildcard: bool,
    },
    /// `#`: the length of an array, or each of its items if more steps follow.
    Each,
    /// `#(condition)`: the first item that meets it.
    First(Condition),
    /// `#(condition)#`: all the items that meet it.
    All(Condition),
    /// `[a,b]`: an array of the values that exist at these paths.
    Array(Vec<Path>),
    /// `!0`: this JSON value.
    Literal(String),
    Modifier(Modifier),
}

#[derive(Clone, Debug)]
pub enum Modifier {
    /// `@this`, and those that change only the spaces.
    Unchanged,
    Reverse,
    Keys,
    Values,
    Join,
    FromString,
    Flatten {
        deep: bool,
    },
    /// All the values at this path, from any depth.
    Dig(Path),
}

/// `subject operator operand`, as in `name=="mail"`.
#[derive(Clone, Debug)]
pub struct Condition {
    /// Without a subject, the item itself is tested.
    pub subject: Option<Path>,
    pub operator: Operator,
    /// Without its quotes. It is read as the type of the value that it meets.
    pub operand: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Exists,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Like,
    NotLike,
}

/// An operator comes before any shorter one that it starts with.
const OPERATORS: [(&str, Operator); 9] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::LessOrEqual),
    (">=", Operator::GreaterOrEqual),
    ("!%", Operator::NotLike),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("%", Operator::Like),
];

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        Parser { steps: 0, depth: 0 }.path(text)
    }
}

impl Step {
    /// Whether it is an array with a literal in it, such as `[a,!0]`. That is how a path gives a default.
    pub fn has_default(&self) -> bool {
        let is_literal = |path: &Path| matches!(path.stages[0][0], Self::Literal(_));
        matches!(self, Self::Array(paths) if paths.iter().any(is_literal))
    }
}

struct Parser {
    steps: usize,
    depth: usize,
}

impl Parser {
    fn path(&mut self, text: &str) -> Result<Path> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            refuse!("it nests more than {MAX_DEPTH} deep");
        }
        let mut rest = text.strip_prefix("..").unwrap_or(text);
        let mut path = Path { json_lines: rest.len() < text.len(), stages: Vec::new() };
        let mut stage = Vec::new();
        loop {
            // After a key, `!` starts another key and not a literal.
            let (step, after) = self.step(rest, matches!(stage.last(), Some(Step::Key { .. })))?;
            stage.push(step);
            match after.chars().next() {
                None => break,
                Some('.') => {}
                Some('|') => path.stages.push(std::mem::take(&mut stage)),
                Some(_) => refuse!("a . or | is missing before {}", quote(after)),
            }
            rest = &after[1..];
        }
        path.stages.push(stage);
        self.depth -= 1;
        Ok(path)
    }

    /// The step at the start of `text`, and what follows it.
    fn step<'a>(&mut self, text: &'a str, follows_key: bool) -> Result<(Step, &'a str)> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            refuse!("it has more than {MAX_STEPS} parts");
        }
        if text.starts_with("#(") || text.starts_with("#[") {
            let (inside, rest) = bracketed(&text[1..])?;
            let condition = self.condition(inside)?;
            return Ok(match rest.strip_prefix('#') {
                Some(rest) => (Step::All(condition), rest),
                None => (Step::First(condition), rest),
            });
        }
        if text.starts_with('[') {
            let (inside, rest) = bracketed(text)?;
            return Ok((Step::Array(self.paths(inside)?), rest));
        }
        if text.starts_with('{') {
            refuse!("building an object with {{...}} is not supported; name the one value that is needed");
        }
        if let Some(literal) = text.strip_prefix('!')
            && !follows_key
            && json::values(literal).next() == Some(literal)
        {
            return Ok((Step::Literal(literal.to_owned()), ""));
        }
        if let Some((modifier, rest)) = self.modifier(text)? {
            return Ok((Step::Modifier(modifier), rest));
        }
        Ok(key(text))
    }

    /// Paths with commas between them.
    fn paths(&mut self, mut text: &str) -> Result<Vec<Path>> {
        let mut paths = Vec::new();
        while let Some(comma) = find_outside_brackets(text, b",") {
            paths.push(self.path(&text[..comma])?);
            text = &text[comma + 1..];
        }
        paths.push(self.path(text)?);
        Ok(paths)
    }

    fn condition(&mut self, text: &str) -> Result<Condition> {
        let (subject, test) = text.split_at(find_outside_brackets(text, b"!=<>%").unwrap_or(text.len()));
        let subject = if subject.trim().is_empty() { None } else { Some(self.path(subject.trim())?) };
        if test.is_empty() {
            return Ok(Condition { subject, operator: Operator::Exists, operand: String::new() });
        }
        let Some((symbol, operator)) = OPERATORS.into_iter().find(|(symbol, _)| test.starts_with(symbol)) else {
            refuse!("{} does not start with ==, !=, <, <=, >, >=, % or !%", quote(test));
        };
        let operand = test[symbol.len()..].trim();
        // GJSON would take `1 && b==2` for one value, and select the wrong items.
        let after_string = if operand.starts_with('"') { json::quoted_length(operand).unwrap_or(0) } else { 0 };
        if operand[after_string..].contains("&&") || operand[after_string..].contains("||") {
            refuse!("GJSON has no && or ||; chain two conditions, like #(a==1)#|#(b==2)");
        }
        let operand = json::string(operand).unwrap_or(operand.into()).into_owned();
        if operand.starts_with('~') && !matches!(operator, Operator::Equal | Operator::NotEqual) {
            refuse!("a test with ~ needs == or !=");
        }
        Ok(Condition { subject, operator, operand })
    }

    /// A name that no modifier has, such as `@type`, is a key.
    fn modifier<'a>(&mut self, text: &'a str) -> Result<Option<(Modifier, &'a str)>> {
        let (name, rest) = text.split_at(text.find(['.', '|', ':']).unwrap_or(text.len()));
        let (argument, rest) = match rest.strip_prefix(':') {
            Some(rest) => {
                let ends: &[u8] = if rest.starts_with(['{', '[', '"']) { b".|" } else { b"|" };
                rest.split_at(find_outside_brackets(rest, ends).unwrap_or(rest.len()))
            }
            None => ("", rest),
        };
        let is_set = |option| json::members(argument).any(|member| member == (option, "true"));
        let modifier = match name {
            "@this" | "@valid" | "@ugly" => Modifier::Unchanged,
            "@pretty" if !is_set("\"sortKeys\"") => Modifier::Unchanged,
            "@reverse" => Modifier::Reverse,
            "@keys" => Modifier::Keys,
            "@values" => Modifier::Values,
            "@join" if !is_set("\"preserve\"") => Modifier::Join,
            "@fromstr" => Modifier::FromString,
            "@flatten" => Modifier::Flatten { deep: is_set("\"deep\"") },
            "@dig" => Modifier::Dig(self.path(argument)?),
            "@tostr" | "@group" | "@pretty" | "@join" => {
                refuse!("the modifier {} is not supported", quote(&text[..text.len() - rest.len()]))
            }
            _ => return Ok(None),
        };
        Ok(Some((modifier, rest)))
    }
}

/// The key at the start of `text`, and what follows it.
fn key(text: &str) -> (Step, &str) {
    let mut name = String::new();
    let mut has_wildcard = false;
    let mut characters = text.chars();
    while !characters.as_str().starts_with(['.', '|']) {
        match characters.next() {
            None => break,
            Some('\\') => name.extend(characters.next()),
            Some(character) => {
                has_wildcard |= matches!(character, '*' | '?');
                name.push(character);
            }
        }
    }
    let is_each = name == "#" && text.starts_with('#');
    (if is_each { Step::Each } else { Step::Key { name, has_wildcard } }, characters.as_str())
}

/// Splits `(inside)rest` or `[inside]rest`.
fn bracketed(text: &str) -> Result<(&str, &str)> {
    match find_outside_brackets(&text[1..], b")]") {
        Some(end) => Ok((&text[1..=end], &text[end + 2..])),
        None => refuse!("the bracket at {} is not closed", quote(text)),
    }
}

/// The position of the first `wanted` byte that is not escaped, in a string or in brackets.
fn find_outside_brackets(text: &str, wanted: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut position = 0;
    while let Some(byte) = text.as_bytes().get(position) {
        match byte {
            _ if depth == 0 && wanted.contains(byte) => return Some(position),
            b'\\' => position += 1,
            b'"' => position += json::quoted_length(&text[position..])? - 1,
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        position += 1;
    }
    None
}
