//! The one error type. Callers only show it, so it has no variants.

/// Why a text was refused or gave no number. It never quotes a reply, which its reader may not be meant to see.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Error(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// The start of a user's text in quotes, short enough for a condition's message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
