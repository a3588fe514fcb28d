//! Splits a formula into tokens, and drops its spaces and comments.

use crate::error::{Result, quote, refuse};

const MAX_BYTES: usize = 4096;
/// This also bounds the depth of the syntax tree, and so the stack that evaluating it needs.
const MAX_TOKENS: usize = 512;
/// A symbol comes before any shorter one that it starts with.
const SYMBOLS: &[&str] = &[
    "??", "**", "==", "!=", "<=", ">=", "&&", "||", "..", "?.", "?", ":", "+", "-", "*", "/", "%", "^", "<", ">", "!",
    "|", "=", ";", ",", ".", "(", ")", "[", "]", "{", "}",
];
const KEYWORDS: &[&str] = &["and", "or", "not", "in", "let", "if", "else", "true", "false", "nil"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Number(&'a str),
    Name(&'a str),
    /// The text between two quotes.
    String(&'a str),
    /// An operator, a bracket or a keyword.
    Symbol(&'a str),
    /// `#`, `#index` or `#acc`.
    Pointer(&'a str),
    End,
}

impl Token<'_> {
    /// The token as a message names it.
    pub fn describe(self) -> String {
        match self {
            Self::Number(text) | Self::Name(text) | Self::String(text) | Self::Symbol(text) | Self::Pointer(text) => {
                quote(text)
            }
            Self::End => "the end".to_owned(),
        }
    }
}

pub fn tokens(text: &str) -> Result<Vec<Token<'_>>> {
    if text.len() > MAX_BYTES {
        refuse!("it is over {MAX_BYTES} bytes");
    }
    let mut tokens = Vec::new();
    let mut rest = skip_blanks(text)?;
    while let Some(first) = rest.chars().next() {
        if tokens.len() == MAX_TOKENS {
            refuse!("it has more than {MAX_TOKENS} names, numbers and symbols");
        }
        let (token, length) = token(first, rest)?;
        tokens.push(token);
        rest = skip_blanks(&rest[length..])?;
    }
    Ok(tokens)
}

fn skip_blanks(mut text: &str) -> Result<&str> {
    loop {
        text = text.trim_start();
        if text.starts_with("//") {
            text = text.split_once('\n').map_or("", |(_, rest)| rest);
        } else if let Some(comment) = text.strip_prefix("/*") {
            let Some((_, rest)) = comment.split_once("*/") else { refuse!("it does not parse: a comment has no end") };
            text = rest;
        } else {
            return Ok(text);
        }
    }
}

/// The token at the start of `text`, and its length.
fn token(first: char, text: &str) -> Result<(Token<'_>, usize)> {
    if text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit()) {
        let length = number_length(text);
        Ok((Token::Number(&text[..length]), length))
    } else if is_in_word(first) {
        let word = &text[..word_length(text)];
        Ok((if KEYWORDS.contains(&word) { Token::Symbol(word) } else { Token::Name(word) }, word.len()))
    } else if first == '#' {
        let length = 1 + word_length(&text[1..]);
        Ok((Token::Pointer(&text[..length]), length))
    } else if matches!(first, '"' | '\'' | '`') {
        let Some((inside, _)) = text[1..].split_once(first) else { refuse!("it does not parse: a string has no end") };
        Ok((Token::String(inside), inside.len() + 2))
    } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        Ok((Token::Symbol(symbol), symbol.len()))
    } else {
        refuse!("it does not parse: {first:?} has no meaning in a formula")
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_in_word(c)).unwrap_or(text.len())
}

/// A number takes in the letters after it, so that `2x` is one bad number and not two tokens.
fn number_length(text: &str) -> usize {
    let mut length = word_length(text);
    if text[length..].starts_with('.') && !text[length..].starts_with("..") {
        length += 1 + word_length(&text[length + 1..]);
    }
    let is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    if !is_hexadecimal && text[..length].ends_with(['e', 'E']) && text[length..].starts_with(['+', '-']) {
        length += 1 + word_length(&text[length + 1..]);
    }
    length
}
