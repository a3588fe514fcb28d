//! Connections to servers that users name, such as Prometheus. Nothing here knows of Kubernetes.

pub mod dial;
mod error;
pub mod http;
pub mod prometheus;
pub mod proxy;
pub mod tls;
pub mod url;
