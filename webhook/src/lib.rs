//! The webhook's verdicts, as functions of a request and the cluster's state. The program adds the server around them.

pub mod patch;
pub mod pod;
pub mod review;
pub mod vpa;
