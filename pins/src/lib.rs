//! Holds every dependency at one set of features, so that building a single crate rebuilds none of them.
