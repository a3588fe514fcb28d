//! podfit's own encoding of a history, which loses nothing: a version byte, then the history in postcard.
//!
//! Each version has frozen types in a module of its own, so a change to a live type cannot change what is stored. For a
//! new version, add a module, and a fixture beside `fixtures/history-v1.base64`.

mod v1;

use crate::History;

/// The version that this release writes.
pub const VERSION: u8 = 1;

/// Why bytes could not be read as a history.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum DecodeError {
    /// A later release wrote them.
    #[error("the history is in format {0}, and this release reads up to format {VERSION}; run the newer release")]
    Newer(u8),
    /// They are damaged.
    #[error("the history is damaged")]
    Damaged,
}

impl History {
    /// The history as bytes.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(&v1::History::from(self.clone()), vec![VERSION])
            .expect("a history has a known length, and a vector has room")
    }

    /// Reads what this or an earlier release encoded.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        match bytes {
            [VERSION, body @ ..] => postcard::from_bytes::<v1::History>(body)
                .ok()
                .map(Self::from)
                .filter(Self::is_sound)
                .ok_or(DecodeError::Damaged),
            [version, ..] if *version > VERSION => Err(DecodeError::Newer(*version)),
            _ => Err(DecodeError::Damaged),
        }
    }
}
