//! Tests of the crate as a whole, and what the modules' own tests share.

mod kills;
mod properties;
mod upstream;

use podfit_api::ByResource;
use proptest::test_runner::{Config, RngSeed};

use crate::{Sample, UnixTime};

/// 2026-01-05T13:17:00Z.
pub const START: UnixTime = 1_767_619_020;

pub fn reading(at: UnixTime, millicores: i64, bytes: i64) -> Sample {
    Sample { at, usage: ByResource { cpu: Some(millicores), memory: Some(bytes) }, count: 1 }
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
