//! `external.metrics.k8s.io`: serves ScaledObjects' signals as an aggregated API, so that any HPA controller can act
//! on them. Every replica serves, the standby too.
//!
//! Only the API server's front proxy is heard (`front_proxy`), and only for users whom RBAC allows (`permissions`).

mod front_proxy;
mod group;
mod permissions;
mod routes;
mod server;

pub use server::start;
