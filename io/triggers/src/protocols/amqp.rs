//! The part of AMQP 0-9-1 that counts a queue's ready messages: a login, and a passive `queue.declare`.

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use bytes::{Buf, BufMut};
use podfit_net::tls::Tls;
use podfit_net::url::Address;

use super::connection::{Refusal, Server, Wire, take};
use crate::context::Context;

/// A class and a method in it.
type Method = (u16, u16);

const CONNECTION_START: Method = (10, 10);
const CONNECTION_START_OK: Method = (10, 11);
const CONNECTION_TUNE: Method = (10, 30);
const CONNECTION_TUNE_OK: Method = (10, 31);
const CONNECTION_OPEN: Method = (10, 40);
const CONNECTION_OPEN_OK: Method = (10, 41);
const CONNECTION_CLOSE: Method = (10, 50);
const CHANNEL_OPEN: Method = (20, 10);
const CHANNEL_OPEN_OK: Method = (20, 11);
const CHANNEL_CLOSE: Method = (20, 40);
const CHANNEL_CLOSE_OK: Method = (20, 41);
const QUEUE_DECLARE: Method = (50, 10);
const QUEUE_DECLARE_OK: Method = (50, 11);

const METHOD_FRAME: u8 = 1;
const HEARTBEAT_FRAME: u8 = 8;
const FRAME_END: u8 = 0xCE;

/// The channel for the connection's own methods, and the only other one that is opened.
const CONTROL: u16 = 0;
const CHANNEL: u16 = 1;

/// A virtual host of a broker.
#[derive(Hash)]
pub struct Broker {
    pub address: Address,
    pub tls: Option<Tls>,
    /// Without a user and password, the client certificate logs in.
    pub login: Option<(String, String)>,
    pub vhost: String,
}

#[async_trait]
impl Server for Broker {
    /// A queue's name.
    type Request = str;
    type Answer = u32;

    async fn open(&self, cx: &Context) -> Result<Wire> {
        let mut wire = Wire::new(cx.dial(&self.address, self.tls.as_ref()).await?);
        wire.send(b"AMQP\x00\x00\x09\x01").await?;
        expect(&mut wire, CONNECTION_START).await?;

        let (mechanism, response) = match &self.login {
            Some((user, password)) => ("PLAIN", format!("\0{user}\0{password}")),
            None => ("EXTERNAL", String::new()),
        };
        // Without this capability, RabbitMQ answers a wrong password by closing the socket.
        let capabilities = [short("authentication_failure_close")?, b"t\x01".into()].concat();
        let properties = [
            [short("connection_name")?, b"S".into(), long(b"podfit-hpa")],
            [short("capabilities")?, b"F".into(), long(&capabilities)],
        ];
        let start =
            [long(&properties.concat().concat()), short(mechanism)?, long(response.as_bytes()), short("en_US")?];
        send(&mut wire, CONTROL, CONNECTION_START_OK, &start.concat()).await?;

        // The server's limits are accepted. Heartbeats are turned off, since nothing runs between reads to send them.
        let tune = expect(&mut wire, CONNECTION_TUNE).await?;
        let limits = take(&mut tune.as_slice(), 6)?;
        send(&mut wire, CONTROL, CONNECTION_TUNE_OK, &[limits, &[0, 0]].concat()).await?;
        send(&mut wire, CONTROL, CONNECTION_OPEN, &[short(&self.vhost)?, vec![0, 0]].concat()).await?;
        expect(&mut wire, CONNECTION_OPEN_OK).await?;
        open_channel(&mut wire).await?;
        Ok(wire)
    }

    async fn exchange(&self, wire: &mut Wire, queue: &str) -> Result<u32> {
        let (reserved, passive) = (vec![0, 0], vec![1]);
        let name = short(queue).map_err(|error| Refusal(error.to_string()))?;
        send(wire, CHANNEL, QUEUE_DECLARE, &[reserved, name, passive, long(&[])].concat()).await?;
        match receive(wire).await? {
            (QUEUE_DECLARE_OK, arguments) => {
                let mut arguments = arguments.as_slice();
                read_short(&mut arguments)?;
                Ok(arguments.try_get_u32()?)
            }
            // A missing queue closes the channel, which the other triggers need.
            (CHANNEL_CLOSE, arguments) => {
                send(wire, CHANNEL, CHANNEL_CLOSE_OK, &[]).await?;
                open_channel(wire).await?;
                Err(Refusal(reason(&arguments)?).into())
            }
            (other, _) => bail!("the broker sent the unexpected method {}.{}", other.0, other.1),
        }
    }
}

async fn open_channel(wire: &mut Wire) -> Result<()> {
    send(wire, CHANNEL, CHANNEL_OPEN, &[0]).await?;
    expect(wire, CHANNEL_OPEN_OK).await.map(drop)
}

async fn send(wire: &mut Wire, channel: u16, (class, method): Method, arguments: &[u8]) -> Result<()> {
    let mut frame = vec![METHOD_FRAME];
    frame.put_u16(channel);
    frame.extend(long(&[&class.to_be_bytes(), &method.to_be_bytes(), arguments].concat()));
    frame.put_u8(FRAME_END);
    wire.send(&frame).await
}

async fn expect(wire: &mut Wire, wanted: Method) -> Result<Vec<u8>> {
    let (method, arguments) = receive(wire).await?;
    ensure!(method == wanted, "the broker sent the unexpected method {}.{}", method.0, method.1);
    Ok(arguments)
}

async fn receive(wire: &mut Wire) -> Result<(Method, Vec<u8>)> {
    loop {
        let [kind, _, _, size @ ..] = wire.read_array::<7>().await?;
        ensure!(
            matches!(kind, METHOD_FRAME | HEARTBEAT_FRAME),
            "the server does not speak AMQP 0-9-1; check the port, and whether it needs amqps"
        );
        let payload = wire.read(u32::from_be_bytes(size) as usize).await?;
        ensure!(wire.read_array().await? == [FRAME_END], "the broker sent a broken frame");
        if kind == METHOD_FRAME {
            let mut payload = payload.as_slice();
            let method = (payload.try_get_u16()?, payload.try_get_u16()?);
            if method == CONNECTION_CLOSE {
                bail!(reason(payload)?);
            }
            return Ok((method, payload.into()));
        }
    }
}

/// The explanation in a `close`.
fn reason(mut arguments: &[u8]) -> Result<String> {
    let code = arguments.try_get_u16()?;
    Ok(format!("the broker answered {code} {}", String::from_utf8_lossy(read_short(&mut arguments)?)))
}

fn read_short<'a>(arguments: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = arguments.try_get_u8()?;
    take(arguments, length.into())
}

fn short(text: &str) -> Result<Vec<u8>> {
    let length = u8::try_from(text.len()).ok().context("a queue's or a virtual host's name is over 255 bytes")?;
    Ok([&[length], text.as_bytes()].concat())
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
