//! Credentials that have to be fetched and renewed: OAuth tokens, and the identities of the three clouds.
//!
//! Whoever writes a ScaledObject chooses its server. So the worker's own identity is open only to the namespaces that
//! the operator lists, and its tokens go only to that cloud's domains.

pub mod aws;
pub mod azure;
pub mod cache;
pub mod google;
pub mod http;
pub mod oauth;
pub mod worker;
