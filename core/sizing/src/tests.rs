//! Sizing and planning, played out in a small cluster on a virtual clock.

mod disruption;
mod driver;
mod fit;
mod memory;
mod recovery;
mod scene;
mod simulation;
