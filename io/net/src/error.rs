//! What can go wrong on the way to a server.

/// Why there is no answer. No variant holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL cannot be used.
    #[error("the address is not a URL such as http://host:port/path; percent-encode any password in it")]
    Url,
    /// A header cannot be sent.
    #[error("the header {0:?} has a character in its name or value that HTTP does not allow")]
    Header(String),
    /// A certificate or key cannot be used.
    #[error("cannot use the {what}: {cause}")]
    Tls {
        /// Which of them.
        what: &'static str,
        /// Why not.
        cause: String,
    },
    /// The exchange failed.
    #[error("{url}: {cause}")]
    Exchange {
        /// Scheme, host, port and path.
        url: String,
        /// What went wrong.
        cause: String,
    },
}

/// An error and its sources in one line: hyper's own message is only "client error".
pub(crate) fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {}", causes(source)))
}
