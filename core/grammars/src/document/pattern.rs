//! Wildcard patterns: `*` stands for any text, `?` for one character, and a backslash makes the next character plain.

use crate::budget::Budget;
use crate::error::Result;

/// Whether all of `text` fits `pattern`. Only the latest `*` is ever tried again, so the work is at most the product of
/// the two lengths.
pub fn matches(pattern: &str, text: &str, budget: &mut Budget) -> Result<bool> {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    // The pattern after the latest `*`, and the text after what that `*` has taken so far.
    let mut retry = None;
    loop {
        budget.spend(1)?;
        let fits = match pattern.next() {
            Some('*') => {
                retry = Some((pattern.clone(), text.clone()));
                true
            }
            Some('?') => text.next().is_some(),
            Some('\\') => pattern.next().is_some_and(|plain| text.next() == Some(plain)),
            Some(plain) => text.next() == Some(plain),
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
        };
        if !fits {
            let Some((after_star, untaken)) = &mut retry else { return Ok(false) };
            if untaken.next().is_none() {
                return Ok(false);
            }
            pattern = after_star.clone();
            text = untaken.clone();
        }
    }
}
