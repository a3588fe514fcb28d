//! End-to-end tests: podfit's binaries against a real control plane. One module per topic; see the `testbed` crate.
#![cfg(test)]

mod admissible;
mod admission;
mod chart;
mod faults;
mod horizontal;
mod https;
mod layout;
mod nodes;
mod plugin;
mod real_node;
mod recommender;
mod release;
mod scheduler;
mod simulation;
mod tenants;
mod updater;
mod upstream_flags;
mod webhook;
