//! The client's side of SCRAM (RFC 5802), without channel binding.

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use ring::{digest, hmac, pbkdf2, rand};

/// The server chooses how much work a login is. Kafka allows 16,384 rounds, and PostgreSQL's default is 4,096.
const MOST_ROUNDS: u32 = 100_000;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha512,
}

/// One login.
pub struct Scram {
    hash: Hash,
    nonce: String,
    first_bare: String,
}

/// The client's second message, and what the server must answer to show that it knows the password too.
pub struct Proof {
    pub message: String,
    pub expected_answer: String,
}

impl Scram {
    pub fn start(hash: Hash, user: &str) -> Result<Self> {
        let nonce = rand::generate::<[u8; 18]>(&rand::SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?;
        Ok(Self::with_nonce(hash, user, BASE64_STANDARD.encode(nonce.expose())))
    }

    fn with_nonce(hash: Hash, user: &str, nonce: String) -> Self {
        Self { hash, first_bare: format!("n={},r={nonce}", escape(user)), nonce }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.first_bare)
    }

    pub fn prove(&self, password: &str, challenge: &str) -> Result<Proof> {
        let nonce = field(challenge, "r=")?;
        ensure!(nonce.starts_with(&self.nonce), "the server's SCRAM challenge belongs to another login");
        let salt = BASE64_STANDARD.decode(field(challenge, "s=")?).ok().context("the server's SCRAM salt is broken")?;
        let (derivation, mac) = match self.hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, rounds(challenge)?, &salt, password.as_bytes(), &mut salted);

        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes()).as_ref().to_vec();
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.first_bare);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(mac.digest_algorithm(), &client_key).as_ref(), &transcript);
        let proof: Vec<_> = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        Ok(Proof {
            message: format!("{unproved},p={}", BASE64_STANDARD.encode(proof)),
            expected_answer: format!("v={}", BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &transcript))),
        })
    }
}

/// The rounds of hashing that a server's `challenge` asks for, if that is a bearable number.
pub fn rounds(challenge: &str) -> Result<NonZeroU32> {
    let rounds = field(challenge, "i=")?.parse().ok().filter(|rounds: &NonZeroU32| rounds.get() <= MOST_ROUNDS);
    rounds.with_context(|| format!("the server asks for more than {MOST_ROUNDS} rounds of SCRAM"))
}

fn field<'a>(message: &'a str, prefix: &str) -> Result<&'a str> {
    let value = message.split(',').find_map(|field| field.strip_prefix(prefix));
    value.with_context(|| format!("the server's SCRAM challenge has no {prefix}"))
}

fn escape(user: &str) -> String {
    user.replace('=', "=3D").replace(',', "=2C")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677_comes_out() {
        let scram = Scram::with_nonce(Hash::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = |rounds: u32| format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i={rounds}");
        let proof = scram.prove("pencil", &challenge(4096)).unwrap();
        assert_eq!(proof.message, format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(proof.expected_answer, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert!(scram.prove("pencil", &challenge(u32::MAX)).is_err());
    }
}
