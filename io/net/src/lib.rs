//! Connections to servers that users name, such as Prometheus. Nothing here knows of Kubernetes.

pub mod http;
pub mod prometheus;
