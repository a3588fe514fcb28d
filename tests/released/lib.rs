#![doc = include_str!("paths.md")]
#![deny(rustdoc::broken_intra_doc_links)]
#![allow(deprecated)]

#[cfg(test)]
mod program;

// rustdoc follows links only into the crates that the code names.
use {
    podfit_api as _, podfit_certs as _, podfit_cluster as _, podfit_hpa as _, podfit_model as _,
    podfit_recommender as _, podfit_sizing as _, podfit_world as _,
};
