//! The protocols that triggers speak. Each is a codec over connections that `connection` opens and keeps.
//!
//! A tenant chooses the server, so no library may open a socket by itself or believe a length that a server sends.
//! docs/triggers.md says which libraries that rules out.

pub mod amqp;
pub mod connection;
pub mod endpoint;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod kafka;
pub mod mysql;
pub mod postgres;
pub mod redis;
pub mod sasl;
pub mod sql;
#[cfg(feature = "xml")]
pub mod xml;
