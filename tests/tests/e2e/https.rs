//! Calling the webhook directly, with the trust that the API server has.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use testbed::*;

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

/// The authorities in the webhook's registration.
pub fn trusted(api: &Api) -> Vec<CertificateDer<'static>> {
    let registration = api.get("mutatingwebhookconfigurations", "vpa-webhook-config");
    let bundle = BASE64_STANDARD.decode(registration["webhooks"][0]["clientConfig"]["caBundle"].text()).unwrap();
    CertificateDer::pem_slice_iter(&bundle).map(Result::unwrap).collect()
}

/// A new connection, with the handshake done.
pub fn connect(webhook: &Component, trusted: &[CertificateDer<'static>]) -> io::Result<Stream> {
    connect_with(webhook, trusted, rustls::ALL_VERSIONS)
}

pub fn connect_with(
    webhook: &Component,
    trusted: &[CertificateDer<'static>],
    versions: &[&'static SupportedProtocolVersion],
) -> io::Result<Stream> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    #[expect(deprecated, reason = "ring is the only provider in the build")]
    let config = ClientConfig::builder_with_protocol_versions(versions);
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let mut connection = ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(format!("127.0.0.1:{}", webhook.flag("port")))?;
    socket.set_read_timeout(Some(seconds(120)))?;
    connection.complete_io(&mut socket)?;
    Ok(StreamOwned::new(connection, socket))
}

/// Sends the head of a POST that states a length, and as much of the body as is given.
pub fn post(stream: &mut Stream, length: usize, body: &str) {
    let head = format!("POST /any/path HTTP/1.1\r\nHost: webhook\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all((head + body).as_bytes()).unwrap();
}

/// The status and the body of the answer.
pub fn answer(stream: Stream) -> (u16, String) {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
    let body = io::read_to_string(io::Read::take(reader, length)).unwrap();
    (head[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
}
