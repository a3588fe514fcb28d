//! What can go wrong with a certificate or a registration.

use std::path::PathBuf;

/// Why there is no new certificate, or why the API server has not been told of it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("{certificate} is not signed by an authority in {authorities}; put its issuer there")]
    Untrusted { certificate: PathBuf, authorities: PathBuf },
    #[error("the Secret {name} does not hold podfit's authority ({cause}); empty it, or name another")]
    Secret { name: String, cause: String },
    #[error("the Secret {0} does not exist and RBAC forbids creating it; create it empty, and podfit will fill it")]
    NoSecret(String),
    #[error("cannot issue a certificate: {0}")]
    Issue(String),
    #[error("RBAC forbids {verbs} on the {object}; add that rule to this component's role")]
    Forbidden { object: String, verbs: &'static str },
    #[error("another replica wrote the {0} first")]
    Conflict(String),
    #[error("cannot read or write the {object}: {cause}")]
    Call { object: String, cause: String },
}

impl Error {
    pub(crate) fn call(object: String, verbs: &'static str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 403 && status.message.contains(" cannot ") => {
                Self::Forbidden { object, verbs }
            }
            kube::Error::Api(status) if status.code == 409 => Self::Conflict(object),
            kube::Error::Api(status) => Self::Call { object, cause: status.message },
            other => Self::Call { object, cause: other.to_string() },
        }
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::Issue(error.to_string())
    }
}
