//! The fit model, judged by the real kube-scheduler.
