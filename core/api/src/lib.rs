//! The vocabulary that podfit's components share: custom resources, annotations, validation, exact amounts, and slim
//! views of the built-in objects. Nothing here does I/O or reads a clock.

mod amount;
pub mod annotations;
pub mod checkpoint;
mod compat;
pub mod crds;
pub mod duration;
pub mod keda;
mod labels;
pub mod need;
mod quantity;
mod resource_list;
pub mod slim;
pub mod tally;
pub mod vpa;
mod window;

pub use amount::{Amount, ByResource, Resource, Resources};
pub use labels::{Labels, Selector, SelectorError};
pub use quantity::{Quantity, QuantityError};
pub use window::Windows;
