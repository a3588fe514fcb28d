//! One replica's way from one certificate to the next: what it wants trusted, and what it serves meanwhile.
//!
//! Replicas hear of a change minutes apart, since each kubelet refreshes a mounted Secret in its own time. So none
//! overwrites the published authorities: each adds its own, and takes out only what has long been of no use to it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::certificate::{Certificate, Identity, Offer};

/// The time that API servers get to notice a changed registration.
const SETTLING: SignedDuration = SignedDuration::from_secs(2);
/// How long an authority that this replica has no use for stays trusted, for the sake of the others.
const GRACE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub(crate) struct Rollover {
    serving: Option<Offer>,
    /// The published authorities, and since when each has been so.
    trusted_since: BTreeMap<Certificate, Timestamp>,
    unused_since: BTreeMap<Certificate, Timestamp>,
}

impl Rollover {
    /// The authorities to publish, given those that are published. The order is the same for every replica.
    pub fn authorities(&mut self, published: &[Certificate], offer: &Offer, now: Timestamp) -> Vec<Certificate> {
        let in_use = self.serving.iter().flat_map(|serving| {
            serving.authorities.iter().filter(|authority| serving.identity.is_vouched_for_by(authority))
        });
        let mut wanted: Vec<_> = offer.authorities.iter().chain(in_use).cloned().collect();
        self.unused_since = (published.iter().filter(|authority| !wanted.contains(authority)))
            .map(|authority| (authority.clone(), *self.unused_since.get(authority).unwrap_or(&now)))
            .collect();
        let spared =
            self.unused_since.iter().filter(|(authority, since)| now < authority.not_after.min(**since + GRACE));
        wanted.extend(spared.map(|(authority, _)| authority.clone()));
        wanted.sort();
        wanted.dedup();
        wanted
    }

    /// Records that the registration holds these authorities.
    pub fn published(&mut self, authorities: Vec<Certificate>, now: Timestamp) {
        let since = |authority: &Certificate| self.trusted_since.get(authority).map_or(now, |since| now.min(*since));
        self.trusted_since = authorities.iter().map(|authority| (authority.clone(), since(authority))).collect();
    }

    /// The identity to serve: the offered one if clients trust it by now, or if there is nothing better.
    pub fn identity(&mut self, offer: &Offer, now: Timestamp) -> &Identity {
        let settled = |(authority, since): (&Certificate, &Timestamp)| {
            now >= *since + SETTLING && offer.identity.is_vouched_for_by(authority)
        };
        let trusted = self.trusted_since.iter().any(settled);
        self.serving.take_if(|serving| trusted || now >= serving.identity.expires());
        &self.serving.get_or_insert_with(|| offer.clone()).identity
    }

    /// What is being served.
    pub fn serving(&self) -> Option<&Offer> {
        self.serving.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::authority::Succession;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    /// A certificate from an authority of its own.
    fn offer() -> Offer {
        let mut succession = Succession::default();
        succession.advance(Duration::from_secs(86_400), at(0)).unwrap();
        let identity = succession.signer(at(0)).unwrap().issue(&["localhost".into()]).unwrap();
        Offer { identity, authorities: succession.certificates() }
    }

    #[test]
    fn every_replica_stays_trusted_whenever_each_hears_of_a_new_authority() {
        let offers = [offer(), offer()];
        for seed in 0..3 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut replicas = [(); 3].map(|()| (Rollover::default(), random.random_range(100..400)));
            let mut published = Vec::new();
            for second in (0..1500).step_by(10) {
                let (replica, hears) = &mut replicas[random.random_range(0..3)];
                let offer = &offers[usize::from(second >= *hears)];
                // The API server, which is out of reach one time in four, trusts only what was published before.
                let trusted = published.clone();
                if second == 0 || random.random_ratio(3, 4) {
                    published = replica.authorities(&published, offer, at(second));
                    replica.published(published.clone(), at(second));
                }
                replica.identity(offer, at(second));
                for serving in replicas.iter().filter_map(|(replica, _)| replica.serving()).filter(|_| second > 0) {
                    let authority = &serving.authorities[0];
                    assert!(trusted.contains(authority) && published.contains(authority), "seed {seed} at {second}");
                }
            }
            assert_eq!(published, offers[1].authorities, "seed {seed}");
            assert!(replicas.iter().all(|(replica, _)| replica.serving().unwrap().identity == offers[1].identity));
        }
    }

    #[test]
    fn an_unpublished_certificate_is_served_only_once_the_old_one_has_expired() {
        let (old, new) = (offer(), offer());
        let mut replica = Rollover::default();
        assert_eq!(replica.identity(&old, at(0)), &old.identity);
        assert_eq!(replica.identity(&new, at(86_399)), &old.identity);
        assert_eq!(replica.identity(&new, at(86_400)), &new.identity);
    }
}
