//! Sizing and planning, played out in a small cluster on a virtual clock.

mod disruption;
mod driver;
mod explained;
mod fit;
mod harm;
mod harm_simulation;
mod memory;
mod no_effect;
mod passes;
mod placement;
mod placement_simulation;
mod program;
mod recovery;
mod restore;
mod scene;
mod simulation;
mod site;
