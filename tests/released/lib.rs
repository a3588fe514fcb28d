//! The public Rust paths of every release, as links. `cargo doc` fails on a path that no longer resolves.
//!
//! Keep each page under 800 links. Past about 900, the Markdown parser leaves links as plain text, and nothing checks them.
#![deny(rustdoc::broken_intra_doc_links)]
#![allow(deprecated)]

#[cfg(test)]
mod program;

// rustdoc follows links only into the crates that the code names.
use {
    podfit_api as _, podfit_certs as _, podfit_cluster as _, podfit_hpa as _, podfit_model as _,
    podfit_recommender as _, podfit_sizing as _, podfit_world as _,
};

#[doc = include_str!("paths/api.md")]
pub mod api {}
#[doc = include_str!("paths/certs.md")]
pub mod certs {}
#[doc = include_str!("paths/cluster.md")]
pub mod cluster {}
#[doc = include_str!("paths/hpa.md")]
pub mod hpa {}
#[doc = include_str!("paths/model.md")]
pub mod model {}
#[doc = include_str!("paths/recommender.md")]
pub mod recommender {}
#[doc = include_str!("paths/sizing.md")]
pub mod sizing {}
#[doc = include_str!("paths/world.md")]
pub mod world {}
