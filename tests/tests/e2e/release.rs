//! What a release publishes, and the way to it from the last one.

mod files;
mod promises;
mod upgrade;
