//! PostgreSQL: a login, and a simple query in a read-only transaction.
//!
//! A simple query gives text, so every numeric type reads alike, and it leaves nothing behind on the server. That lets
//! it pass through PgBouncer's transaction mode.

use std::collections::BTreeMap;
use std::time::Duration;

use podfit_net::tls::Tls;
use podfit_net::url::Address;

use crate::identity::azure;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Hash)]
pub enum Password {
    Text(String),
    AzureToken(azure::Identity),
}

/// A query, and how to log in for it. A query can be slow, so only triggers with the same one share a connection.
#[derive(Hash)]
pub struct Session {
    pub mode: SslMode,
    pub tls: Tls,
    pub password: Password,
    /// `user`, `database` and any settings of the server's.
    pub startup: BTreeMap<String, String>,
    pub query: String,
    pub timeout: Duration,
}

#[derive(Hash)]
pub struct Postgres<'a>(pub Address, pub &'a Session);

#[cfg(feature = "postgresql")]
mod client {
    use anyhow::{Context as _, Result, anyhow, bail, ensure};
    use async_trait::async_trait;
    use bytes::BytesMut;
    use fallible_iterator::FallibleIterator;
    use podfit_net::tls::Checks;
    use postgres_protocol::authentication::md5_hash;
    use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
    use postgres_protocol::message::backend::{ErrorResponseBody, Message};
    use postgres_protocol::message::frontend;

    use super::{Password, Postgres, SslMode, Tls};
    use crate::context::{CHECKS, Context};
    use crate::identity::azure;
    use crate::protocols::connection::{Refusal, Server, Wire};
    use crate::protocols::sasl;
    use crate::protocols::sql::FirstRow;

    #[async_trait]
    impl Server for Postgres<'_> {
        type Request = ();
        type Answer = FirstRow;

        async fn open(&self, cx: &Context) -> Result<Wire> {
            let Self(address, session) = self;
            let password = match &session.password {
                Password::Text(password) => password.clone(),
                Password::AzureToken(identity) => identity.token(cx, &azure::postgres(), &address.host, true).await?,
            };
            let mut wire = self.connect(cx).await?;
            let startup = session.startup.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            send(&mut wire, |out| frontend::startup_message(startup, out)).await?;
            let user = session.startup.get("user").map_or("", String::as_str);
            log_in(&mut wire, user, &password).await.with_context(|| format!("cannot log in to {address}"))?;
            Ok(wire)
        }

        async fn exchange(&self, wire: &mut Wire, (): &()) -> Result<FirstRow> {
            let Self(_, session) = self;
            // The server does not notice that a client has given up, so it gets the time limit too.
            let begin = format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {}", session.timeout.as_millis());
            query(wire, &begin).await?.map_err(|refusal| anyhow!("{refusal}"))?;
            let row = query(wire, &session.query).await?;
            query(wire, "ROLLBACK").await?.map_err(|refusal| anyhow!("{refusal}"))?;
            Ok(row?)
        }
    }

    impl Postgres<'_> {
        async fn connect(&self, cx: &Context<'_>) -> Result<Wire> {
            let Self(address, session) = self;
            let mut wire = Wire::new(cx.dial(address, None).await?);
            if session.mode == SslMode::Disable {
                return Ok(wire);
            }
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            wire.send(&request).await?;
            match &wire.read_array().await? {
                b"S" => {}
                b"N" if session.mode == SslMode::Prefer => return Ok(wire),
                _ => bail!("{address} does not offer TLS, which sslmode asks for"),
            }
            // As in libpq, `require` checks the certificate only if there is an authority to check it with.
            let verifies = match session.mode {
                SslMode::Disable | SslMode::Prefer => false,
                SslMode::Require => session.tls.ca.is_some(),
                SslMode::VerifyCa | SslMode::VerifyFull => true,
            };
            let any_name = session.mode != SslMode::VerifyFull;
            let checks = if any_name { Checks { with_system_roots: false, any_name } } else { CHECKS };
            wire.secure(&address.host, &cx.tls(&Tls { insecure: !verifies, ..session.tls.clone() }, checks)?).await
        }
    }

    async fn log_in(wire: &mut Wire, user: &str, password: &str) -> Result<()> {
        loop {
            match receive(wire).await? {
                Message::AuthenticationCleartextPassword => {
                    send(wire, |out| frontend::password_message(password.as_bytes(), out)).await?;
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password.as_bytes(), body.salt());
                    send(wire, |out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                Message::AuthenticationSasl(_) => scram(wire, password).await?,
                Message::AuthenticationOk => break,
                Message::ErrorResponse(body) => bail!(explanation(&body)),
                _ => bail!("the server asks for a kind of login that podfit lacks; use a password or a certificate"),
            }
        }
        loop {
            match receive(wire).await? {
                Message::ReadyForQuery(_) => return Ok(()),
                Message::ErrorResponse(body) => bail!(explanation(&body)),
                _ => {}
            }
        }
    }

    async fn scram(wire: &mut Wire, password: &str) -> Result<()> {
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        send(wire, |out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)).await?;
        loop {
            match receive(wire).await? {
                Message::AuthenticationSaslContinue(body) => {
                    sasl::rounds(&String::from_utf8_lossy(body.data()))?;
                    scram.update(body.data())?;
                    send(wire, |out| frontend::sasl_response(scram.message(), out)).await?;
                }
                Message::AuthenticationSaslFinal(body) => return Ok(scram.finish(body.data())?),
                Message::ErrorResponse(body) => bail!(explanation(&body)),
                _ => bail!("the server left the SCRAM login unfinished"),
            }
        }
    }

    async fn query(wire: &mut Wire, text: &str) -> Result<Result<FirstRow, Refusal>> {
        send(wire, |out| frontend::query(text, out)).await?;
        let mut outcome = Ok(None);
        loop {
            match receive(wire).await? {
                Message::DataRow(row) if matches!(outcome, Ok(None)) => {
                    let cells = row.ranges().map(|range| Ok(range.map(|range| row.buffer()[range].to_vec())));
                    outcome = Ok(Some(cells.collect()?));
                }
                Message::ErrorResponse(body) => outcome = Err(Refusal(explanation(&body))),
                Message::CopyInResponse(_) => bail!("the query asks for input"),
                Message::ReadyForQuery(_) => return Ok(outcome),
                _ => {}
            }
        }
    }

    async fn send(wire: &mut Wire, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        wire.send(&message).await
    }

    async fn receive(wire: &mut Wire) -> Result<Message> {
        let header @ [_, size @ ..] = wire.read_array::<5>().await?;
        let size = u32::from_be_bytes(size) as usize;
        ensure!(size >= 4, "the server does not speak PostgreSQL's protocol");
        let mut message = BytesMut::from(&header[..]);
        message.extend_from_slice(&wire.read(size - 4).await?);
        Message::parse(&mut message)?.context("the server's answer is cut short")
    }

    fn explanation(error: &ErrorResponseBody) -> String {
        let message = error.fields().find(|field| Ok(field.type_() == b'M')).ok().flatten();
        let message = message.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned());
        format!("PostgreSQL answered: {}", message.unwrap_or_default())
    }
}
