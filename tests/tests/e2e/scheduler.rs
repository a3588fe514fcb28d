//! Placement: the fit model and the updater's evictions, judged by the real kube-scheduler.

mod eviction;
mod matching;
mod oracle;
mod pending;
mod steps;
