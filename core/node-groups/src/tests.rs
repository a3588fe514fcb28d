//! Node scaling, played out in a small cluster on a virtual clock.

mod beside_the_vpa;
mod growing;
mod pool;
mod shrinking;
mod simulation;
mod site;
mod vertical;
