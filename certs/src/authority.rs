//! podfit's own authorities, and when each is made, signs and goes.
//!
//! ```text
//! first   |------------ signs ------------------|- trusted -|
//! second                          |-- trusted --|------------ signs ---…
//!         0                      2/3           5/6          1
//! ```
//!
//! Every replica works this out from the shared certificates and its own clock, so they need no other agreement. Each
//! issues itself a serving certificate that lasts as long as its authority, and whose key never leaves its memory.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;

use crate::certificate::{Certificate, Identity};
use crate::error::Error;

/// Certificates are valid from this long before they are made, for an API server whose clock is behind.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

/// The authorities in force, oldest first.
#[derive(Default)]
pub(crate) struct Succession(Vec<Authority>);

pub(crate) struct Authority {
    pub certificate: Certificate,
    key: KeyPair,
}

impl Succession {
    /// Reads what [`Self::to_pem`] wrote.
    pub fn from_pem(certificates: &[u8], keys: &[u8]) -> Result<Self, String> {
        let mut keys = PrivatePkcs8KeyDer::pem_slice_iter(keys);
        let authorities = Certificate::read_all(certificates)?.into_iter().map(|certificate| {
            let key = keys.next().and_then(|key| KeyPair::try_from(&key.ok()?).ok());
            Ok(Authority { certificate, key: key.ok_or("a certificate has no key")? })
        });
        authorities.collect::<Result<_, String>>().map(Self)
    }

    /// The certificates, and their keys in the same order.
    pub fn to_pem(&self) -> (String, String) {
        self.0.iter().map(|authority| (authority.certificate.pem(), authority.key.serialize_pem())).unzip()
    }

    pub fn certificates(&self) -> Vec<Certificate> {
        self.0.iter().map(|authority| authority.certificate.clone()).collect()
    }

    /// Drops what has expired, and adds a successor if one is due. Returns whether anything changed.
    pub fn advance(&mut self, lifetime: Duration, now: Timestamp) -> Result<bool, Error> {
        let before = self.certificates();
        self.0.retain(|authority| now < authority.certificate.not_after);
        if self.0.last().is_none_or(|newest| now >= newest.renewal()) {
            self.0.push(Authority::new(lifetime, now)?);
        }
        Ok(self.certificates() != before)
    }

    /// A successor takes over halfway between its making and its predecessor's end, however late it was made.
    pub fn signer(&self, now: Timestamp) -> Option<&Authority> {
        let handed_over = |pair: &&[Authority]| now >= part_way(pair[1].made(), pair[0].certificate.not_after, 1, 2);
        self.0.get(self.0.windows(2).take_while(handed_over).count())
    }
}

impl Authority {
    fn new(lifetime: Duration, now: Timestamp) -> Result<Self, Error> {
        let end = now.saturating_add(lifetime).unwrap_or(Timestamp::MAX);
        let mut params = params(&[], &format!("podfit authority of {now:.0}"), now - BACKDATING, end)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let certificate = Certificate::from_der(params.self_signed(&key)?.der()).map_err(Error::Issue)?;
        Ok(Self { certificate, key })
    }

    /// A new serving certificate for these DNS names or IP addresses.
    pub fn issue(&self, hosts: &[String]) -> Result<Identity, Error> {
        let mut params = params(hosts, "podfit", self.certificate.not_before, self.certificate.not_after)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let signed = params.signed_by(&key, &Issuer::from_ca_cert_der(&self.certificate.der(), &self.key)?)?;
        let certificate = Certificate::from_der(signed.der()).map_err(Error::Issue)?;
        Identity::new(vec![certificate], PrivatePkcs8KeyDer::from(key.serialize_der()).into()).map_err(Error::Issue)
    }

    fn made(&self) -> Timestamp {
        self.certificate.not_before.saturating_add(BACKDATING).unwrap_or(Timestamp::MAX)
    }

    fn renewal(&self) -> Timestamp {
        part_way(self.made(), self.certificate.not_after, 2, 3)
    }
}

fn params(hosts: &[String], name: &str, from: Timestamp, to: Timestamp) -> Result<CertificateParams, Error> {
    let time = |time: Timestamp| {
        OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(|error| Error::Issue(error.to_string()))
    };
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = time(from)?;
    params.not_after = time(to)?;
    Ok(params)
}

fn part_way(from: Timestamp, to: Timestamp, numerator: i32, denominator: i32) -> Timestamp {
    from + to.duration_since(from) * numerator / denominator
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn day(number: u32) -> Timestamp {
        "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + DAY * number
    }

    /// Advances to a day with a life of 360 days, and gives the days on which the signer and all authorities were made.
    fn on(succession: &mut Succession, number: u32) -> (i64, Vec<i64>) {
        succession.advance(DAY * 360, day(number)).unwrap();
        let made = |authority: &Authority| authority.made().duration_since(day(0)).as_hours() / 24;
        (made(succession.signer(day(number)).unwrap()), succession.0.iter().map(made).collect())
    }

    #[test]
    fn a_successor_is_made_at_two_thirds_and_signs_from_five_sixths() {
        let mut succession = Succession::default();
        assert_eq!(on(&mut succession, 0), (0, vec![0]));
        assert_eq!(on(&mut succession, 239), (0, vec![0]));
        assert_eq!(on(&mut succession, 240), (0, vec![0, 240]));
        assert_eq!(on(&mut succession, 299), (0, vec![0, 240]));
        assert_eq!(on(&mut succession, 300), (240, vec![0, 240]));
        assert_eq!(on(&mut succession, 360), (240, vec![240]));
    }

    #[test]
    fn a_late_successor_still_overlaps_and_an_expired_authority_is_replaced_at_once() {
        let mut succession = Succession::default();
        on(&mut succession, 0);
        assert_eq!(on(&mut succession, 358), (0, vec![0, 358]));
        assert_eq!(on(&mut succession, 359), (358, vec![0, 358]));
        assert_eq!(on(&mut succession, 2000), (2000, vec![2000]));
    }

    #[test]
    fn a_clock_that_steps_back_changes_nothing() {
        let mut succession = Succession::default();
        on(&mut succession, 100);
        assert_eq!(on(&mut succession, 0), (100, vec![100]));
    }

    #[test]
    fn what_is_read_back_signs_for_the_same_authority() {
        let mut succession = Succession::default();
        on(&mut succession, 0);
        on(&mut succession, 250);
        let (certificates, keys) = succession.to_pem();
        let read = Succession::from_pem(certificates.as_bytes(), keys.as_bytes()).unwrap();
        let identity = read.signer(day(350)).unwrap().issue(&["127.0.0.1".into()]).unwrap();
        let vouches: Vec<_> = succession.certificates().iter().map(|one| identity.is_vouched_for_by(one)).collect();
        assert_eq!(vouches, [false, true]);
        assert!(Succession::from_pem(certificates.as_bytes(), b"").is_err());
    }
}
