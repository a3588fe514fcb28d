//! MySQL and MariaDB: a login, and a text query in a read-only transaction.
//!
//! The client never offers `LOAD DATA LOCAL`, so a server cannot ask it for a file.

use std::time::Duration;

use podfit_net::tls::Tls;
use podfit_net::url::Address;

/// A query, and where to run it. A query can be slow, so only triggers with the same one share a connection.
#[derive(Hash)]
pub struct MySql {
    pub address: Address,
    pub tls: Option<Tls>,
    /// Whether to go on without TLS if the server lacks it.
    pub tls_is_optional: bool,
    /// Whether the server may ask for the password as it is.
    pub allows_cleartext: bool,
    pub user: String,
    pub password: String,
    pub database: String,
    pub query: String,
    pub timeout: Duration,
}

#[cfg(feature = "mysql")]
mod client {
    use anyhow::{Context as _, Result, bail, ensure};
    use async_trait::async_trait;
    use mysql_common::constants::CapabilityFlags as Can;
    use mysql_common::io::{ParseBuf, ReadMysqlExt};
    use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
    use mysql_common::proto::MySerialize;

    use super::MySql;
    use crate::context::{CHECKS, Context, LARGE_REPLY};
    use crate::protocols::connection::{Refusal, Server, Wire, take};
    use crate::protocols::sql::FirstRow;

    const OK: u8 = 0x00;
    const MORE_DATA: u8 = 0x01;
    const QUERY: u8 = 0x03;
    const NULL: u8 = 0xFB;
    /// The end of a list, or during a login the request for another plugin.
    const EOF: u8 = 0xFE;
    const ERROR: u8 = 0xFF;

    /// The steps of `caching_sha2_password`.
    const SEND_PUBLIC_KEY: u8 = 2;
    const LOGIN_WAS_CACHED: u8 = 3;
    const SEND_PASSWORD: u8 = 4;

    /// Room for 4,096 bits in PEM. A longer key would let a server choose how long encrypting takes.
    const LONGEST_PUBLIC_KEY: usize = 1000;
    const NONCE_BYTES: usize = 20;
    const UTF8MB4: u8 = 45;

    #[async_trait]
    impl Server for MySql {
        type Request = ();
        type Answer = FirstRow;

        async fn open(&self, cx: &Context) -> Result<Wire> {
            let mut wire = self.log_in(cx).await.with_context(|| format!("cannot log in to {}", self.address))?;
            // The server does not notice that a client has given up. Each of the two products knows one of these.
            let (milliseconds, seconds) = (self.timeout.as_millis(), self.timeout.as_secs_f64());
            if query(&mut wire, &format!("SET SESSION max_execution_time = {milliseconds}")).await.is_err() {
                query(&mut wire, &format!("SET SESSION max_statement_time = {seconds}")).await.ok();
            }
            Ok(wire)
        }

        async fn exchange(&self, wire: &mut Wire, (): &()) -> Result<FirstRow> {
            query(wire, "START TRANSACTION READ ONLY").await?;
            let row = query(wire, &self.query).await;
            if row.as_ref().err().is_none_or(|error| error.is::<Refusal>()) {
                query(wire, "ROLLBACK").await?;
            }
            row
        }
    }

    impl MySql {
        async fn log_in(&self, cx: &Context<'_>) -> Result<Wire> {
            let mut wire = Wire::new(cx.dial(&self.address, None).await?);
            let (mut sequence, greeting) = receive(&mut wire).await?;
            let greeting: HandshakePacket = ParseBuf(&greeting).parse(()).context("the server is not MySQL")?;
            let mut can = Can::CLIENT_PROTOCOL_41
                | Can::CLIENT_SECURE_CONNECTION
                | Can::CLIENT_LONG_PASSWORD
                | Can::CLIENT_TRANSACTIONS
                | Can::CLIENT_PLUGIN_AUTH
                | Can::CLIENT_CONNECT_WITH_DB;
            match &self.tls {
                Some(tls) if greeting.capabilities().contains(Can::CLIENT_SSL) => {
                    can |= Can::CLIENT_SSL;
                    send(&mut wire, sequence, &bytes(&SslRequest::new(can, LARGE_REPLY as u32, UTF8MB4))).await?;
                    sequence = sequence.wrapping_add(1);
                    wire = wire.secure(&self.address.host, &cx.tls(tls, CHECKS)?).await?;
                }
                Some(_) if !self.tls_is_optional => bail!("the server does not offer TLS"),
                _ => {}
            }

            // A server that wants yet another plugin asks for it next.
            let plugin = match greeting.auth_plugin() {
                Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
                _ => AuthPlugin::MysqlNativePassword,
            };
            let mut nonce = greeting.nonce();
            nonce.truncate(NONCE_BYTES);
            let response = HandshakeResponse::new(
                Some(self.scramble(&plugin, &nonce)?),
                greeting.server_version_parsed().unwrap_or_default(),
                Some(self.user.as_bytes()),
                Some(self.database.as_bytes()),
                Some(plugin),
                can,
                None,
                LARGE_REPLY as u32,
            );
            send(&mut wire, sequence, &bytes(&response)).await?;

            let terminated_password = [self.password.as_bytes(), &[0]].concat();
            loop {
                let (sequence, packet) = receive(&mut wire).await?;
                let answer = match packet.as_slice() {
                    [OK, ..] => return Ok(wire),
                    [EOF, ..] => {
                        let switch: AuthSwitchRequest = ParseBuf(&packet).parse(())?;
                        nonce = switch.plugin_data().iter().take(NONCE_BYTES).copied().collect();
                        self.scramble(&switch.auth_plugin(), &nonce)?
                    }
                    [MORE_DATA, LOGIN_WAS_CACHED] => continue,
                    [MORE_DATA, SEND_PASSWORD] if can.contains(Can::CLIENT_SSL) => terminated_password.clone(),
                    [MORE_DATA, SEND_PASSWORD] => vec![SEND_PUBLIC_KEY],
                    [MORE_DATA, key @ ..] if key.len() <= LONGEST_PUBLIC_KEY => {
                        let masked = terminated_password.iter().zip(nonce.iter().cycle()).map(|(a, b)| a ^ b);
                        mysql_common::crypto::encrypt(&masked.collect::<Vec<_>>(), key)
                    }
                    _ => bail!("the server sent something unexpected"),
                };
                send(&mut wire, sequence, &answer).await?;
            }
        }

        fn scramble(&self, plugin: &AuthPlugin, nonce: &[u8]) -> Result<Vec<u8>> {
            match plugin {
                AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password => {}
                AuthPlugin::MysqlClearPassword if self.allows_cleartext => {}
                other => bail!(
                    "the user has the plugin {}; supported: caching_sha2_password, mysql_native_password, and \
                     mysql_clear_password with allowCleartextPasswords=true",
                    String::from_utf8_lossy(other.as_bytes())
                ),
            }
            Ok(plugin.gen_data(Some(&self.password), nonce).map(|data| bytes(&data)).unwrap_or_default())
        }
    }

    async fn query(wire: &mut Wire, text: &str) -> Result<FirstRow> {
        send(wire, 0, &[&[QUERY], text.as_bytes()].concat()).await?;
        if receive(wire).await?.1.first() == Some(&OK) {
            return Ok(None);
        }
        // The columns come first, and then the rows.
        first_of_list(wire).await?;
        let Some(row) = first_of_list(wire).await? else { return Ok(None) };
        let (mut row, mut cells) = (row.as_slice(), Vec::new());
        while !row.is_empty() {
            ensure!(cells.len() < 4096, "the row has more columns than MySQL allows");
            if let [NULL, rest @ ..] = row {
                row = rest;
                cells.push(None);
            } else {
                let length = row.read_lenenc_int()?.try_into()?;
                cells.push(Some(take(&mut row, length)?.to_vec()));
            }
        }
        Ok(Some(cells))
    }

    async fn first_of_list(wire: &mut Wire) -> Result<Option<Vec<u8>>> {
        let mut first = None;
        loop {
            let (_, packet) = receive(wire).await?;
            if packet.first() == Some(&EOF) {
                return Ok(first);
            }
            first.get_or_insert(packet);
        }
    }

    fn bytes(packet: &impl MySerialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        packet.serialize(&mut bytes);
        bytes
    }

    async fn send(wire: &mut Wire, sequence: u8, payload: &[u8]) -> Result<()> {
        ensure!(payload.len() <= LARGE_REPLY, "the query is over {LARGE_REPLY} bytes");
        let [low, middle, high, _] = (payload.len() as u32).to_le_bytes();
        wire.send(&[&[low, middle, high, sequence], payload].concat()).await
    }

    /// The sequence number for an answer, and the packet.
    async fn receive(wire: &mut Wire) -> Result<(u8, Vec<u8>)> {
        let [low, middle, high, sequence] = wire.read_array().await?;
        let packet = wire.read(u32::from_le_bytes([low, middle, high, 0]) as usize).await?;
        let [ERROR, low, high, message @ ..] = packet.as_slice() else { return Ok((sequence.wrapping_add(1), packet)) };
        let message = match message {
            [b'#', _, _, _, _, _, after_state @ ..] => after_state,
            _ => message,
        };
        let code = u16::from_le_bytes([*low, *high]);
        let message = format!("MySQL answered {code}: {}", String::from_utf8_lossy(message));
        // An error that answers nothing is the server's notice that it has closed an idle connection.
        if sequence == 0 { bail!(message) } else { Err(Refusal(message).into()) }
    }
}
