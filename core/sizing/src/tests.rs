//! Sizing and planning, played out in a small cluster on a virtual clock.

mod disruption;
mod driver;
mod fit;
mod harm;
mod memory;
mod no_effect;
mod placement;
mod program;
mod recovery;
mod restore;
mod scene;
mod simulation;
mod site;
