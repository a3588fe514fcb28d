//! What holds for any history, and the stored formats.

use std::collections::BTreeMap;

use base64::prelude::*;
use podfit_api::Resource;
use proptest::prelude::*;

use super::{START, reading, seeded};
use crate::encoding::DecodeError;
use crate::{Band, Cause, DAY, History, Kill, PodKey, Settings, UnixTime, adaptive, checkpoint};

/// Seconds since the last event, the pod, millicores, bytes, and whether it is a kill at that many bytes.
type Event = (i64, u8, i64, i64, bool);

fn events() -> impl Strategy<Value = Vec<Event>> {
    let gap = prop_oneof![8 => -60..600i64, 2 => 0..2 * DAY, 1 => 0..300 * DAY];
    let bytes = prop_oneof![9 => 0..1i64 << 33, 1 => 0..i64::MAX];
    prop::collection::vec((gap, 0..4u8, 0..2_000_000i64, bytes, prop::bool::weighted(0.05)), 1..80)
}

fn any_settings() -> impl Strategy<Value = Settings> {
    ([0.0..=1.0, 0.0..=1.0, 0.0..=1.0], 0.0..2.0, 60..30 * DAY, any::<bool>()).prop_map(
        |([lower, target, upper], margin, half_life, adaptive)| {
            let mut settings = Settings { margin, adaptive, ..Settings::default() };
            for tuning in [&mut settings.resources.cpu, &mut settings.resources.memory] {
                (tuning.percentiles, tuning.half_life) = (Band { lower, target, upper }, half_life);
            }
            settings
        },
    )
}

fn play(events: &[Event], settings: &Settings) -> (History, UnixTime) {
    let (mut history, mut now) = (History::default(), START);
    for &(gap, pod, millicores, bytes, killed) in events {
        now += gap;
        let pod = PodKey::of(&pod.to_string());
        if killed {
            let cause = Cause::Limit { limit: bytes, ratio: (bytes / 2, bytes) };
            history.add_kill(pod, Kill { at: now, request: bytes / 2, cause }, settings);
        } else {
            history.add_sample(pod, reading(now, millicores, bytes), settings);
            history.add_total(Resource::Cpu, millicores, now, settings);
        }
        adaptive::follow(&mut [(&mut history, settings)], now);
    }
    (history, now)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_target_lies_between_its_bounds(events in events(), settings in any_settings()) {
        let (history, now) = play(&events, &settings);
        prop_assert!(history.estimate(Resource::Memory, now, &settings).is_some());
        for resource in [Resource::Cpu, Resource::Memory] {
            let Some(estimate) = history.estimate(resource, now, &settings) else { continue };
            let Band { lower, target, upper } = estimate.band;
            prop_assert!(0 <= lower && lower <= target && target <= upper, "{estimate:?}");
        }
    }

    #[test]
    fn the_encoding_loses_nothing(events in events(), settings in any_settings()) {
        let (history, _) = play(&events, &settings);
        prop_assert_eq!(History::decode(&history.encode()), Ok(history));
    }

    #[test]
    fn our_own_checkpoint_loses_nothing(events in events(), settings in any_settings()) {
        let (history, now) = play(&events, &settings);
        let flags = Settings::default();
        let (status, annotations) = (checkpoint::status(&history, now, &flags), checkpoint::annotations(&history, &settings));
        prop_assert_eq!(checkpoint::restore(&status, &annotations, &flags).unwrap(), history);
        prop_assert_eq!(checkpoint::settings(&annotations), Some(settings));
    }

    #[test]
    fn damaged_bytes_are_refused_or_harmless(events in events(), damage in any::<[(prop::sample::Index, u8); 3]>()) {
        let settings = Settings { adaptive: true, ..Settings::default() };
        let (history, now) = play(&events, &settings);
        let mut bytes = history.encode();
        damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        if let Ok(mut history) = History::decode(&bytes) {
            history.add_sample(PodKey::of("0"), reading(now + 60, 500, 1 << 30), &settings);
            adaptive::follow(&mut [(&mut history, &settings)], now + 60);
            prop_assert_eq!(checkpoint::status(&history, now, &settings).version, checkpoint::VERSION);
        }
    }
}

/// The history in `fixtures/history-v1.base64`, which uses every stored type.
fn fixture_history() -> (History, UnixTime, Settings) {
    let settings = Settings { adaptive: true, ..Settings::default() };
    let events: Vec<_> = (0..200).map(|i| (900, (i % 2) as u8, 300 + i, (500 + i) << 20, i == 150)).collect();
    let (history, now) = play(&events, &settings);
    (history, now, settings)
}

#[test]
fn a_history_stored_in_format_1_still_opens() {
    let bytes = BASE64_STANDARD.decode(include_str!("../../fixtures/history-v1.base64").trim()).unwrap();
    let (stored, (expected, now, settings)) = (History::decode(&bytes).unwrap(), fixture_history());
    assert_eq!((&stored.pods, stored.floor, stored.span), (&expected.pods, expected.floor, expected.span));
    for resource in [Resource::Cpu, Resource::Memory] {
        assert_eq!(stored.estimate(resource, now, &settings), expected.estimate(resource, now, &settings));
    }
    assert!(stored.adaptive_request(Resource::Cpu, now, &settings).is_some());
    assert!(stored.demand[0].is_some());
    assert_eq!(stored.nodes(), Some(7));
}

#[test]
fn a_newer_format_is_told_from_damage() {
    assert_eq!(History::decode(&[2, 0, 0]), Err(DecodeError::Newer(2)));
    assert_eq!(History::decode(&[1, 7]), Err(DecodeError::Damaged));
}

#[test]
fn a_checkpoint_that_upstream_has_written_since_keeps_our_floor_and_any_samples_that_it_dropped() {
    let (ours, now, settings) = fixture_history();
    for mut theirs in [ours.clone(), History::default()] {
        theirs.add_sample(PodKey::of("0"), reading(now + DAY, 5000, 1 << 20), &settings);
        let status = checkpoint::status(&theirs, now + DAY, &settings);
        let restored = checkpoint::restore(&status, &checkpoint::annotations(&ours, &settings), &settings).unwrap();
        let (before, after) = (ours.span.unwrap(), restored.span.unwrap());
        assert_eq!((after.first, after.last, after.samples), (before.first, now + DAY, before.samples + 1));
        assert_eq!(restored.floor, ours.floor);
    }
}

#[test]
fn an_unusable_checkpoint_is_refused_with_its_cause() {
    for (status, cause) in [
        (r#"{"version": "v2"}"#, "version \"v2\""),
        (r#"{"version": "v3", "cpuHistogram": {"bucketWeights": {"176": 1}, "totalWeight": 1}}"#, "bucket 176"),
        (r#"{"version": "v3", "memoryHistogram": {"totalWeight": -1}}"#, "weight -1"),
        (r#"{"version": "v3", "memoryHistogram": {"totalWeight": 1e308}}"#, "weight 1e308"),
    ] {
        let status = serde_json::from_str(status).unwrap();
        let error = checkpoint::restore(&status, &BTreeMap::new(), &Settings::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
