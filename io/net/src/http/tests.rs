//! The client against servers that the tests start on loopback.

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use axum_server::tls_rustls::RustlsConfig;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::RootCertStore;
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;
use crate::tls::provider;

const LIMITS: Limits = Limits { time: Duration::from_secs(60), bytes: 1000 };

fn routes(elsewhere: String) -> Router {
    let authorization =
        async |headers: HeaderMap| headers.get(AUTHORIZATION).map_or(vec![], |value| value.as_bytes().into());
    Router::new()
        .route("/whoami", get(authorization))
        .route("/moved", get(async || Redirect::temporary("/whoami")))
        .route("/away", get(async move || Redirect::temporary(&format!("http://{elsewhere}/whoami"))))
        .route("/circle", get(async || Redirect::temporary("/circle")))
        .route("/huge", get(async || "x".repeat(1001)))
        .route("/hang", get(std::future::pending::<()>))
}

async fn serve(elsewhere: &str) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, routes(elsewhere.into())).into_future());
    address
}

async fn fetch(tls: &Tls, url: &str, headers: &Headers, limits: Limits) -> Result<String, String> {
    let response = Client::new(tls).unwrap().get(url, headers, limits).await.map_err(|error| error.to_string())?;
    Ok(String::from_utf8(response.body).unwrap())
}

#[tokio::test]
async fn credentials_are_sent_and_follow_a_redirect_on_the_same_server() {
    let (address, none) = (serve("").await, Headers::default);
    for (url, headers, expected) in [
        (format!("http://{address}/whoami"), none(), ""),
        (format!("http://{address}/moved"), none().bearer("token\n").unwrap(), "Bearer token"),
        (format!("http://{address}/whoami"), none().basic("ann", "a+b@c").unwrap(), "Basic YW5uOmErYkBj"),
        (format!("http://ann:a+b%40c@{address}/whoami"), none(), "Basic YW5uOmErYkBj"),
    ] {
        assert_eq!(fetch(&Tls::default(), &url, &headers, LIMITS).await.as_deref(), Ok(expected));
    }
}

#[tokio::test]
async fn failures_name_their_cause_and_no_secret() {
    let address = serve(&serve("").await).await;
    let brief = Limits { time: Duration::from_millis(50), ..LIMITS };
    for (path, limits, cause) in [
        ("away", LIMITS, "is not followed"),
        ("circle", LIMITS, "more than 5 redirects"),
        ("huge", LIMITS, "over 1000 bytes"),
        ("hang", brief, "within 50ms"),
    ] {
        let url = format!("http://ann:secret@{address}/{path}?key=secret");
        let error = fetch(&Tls::default(), &url, &Headers::default(), limits).await.unwrap_err();
        assert!(error.contains(cause) && error.contains(&address) && !error.contains("secret"), "{error}");
    }
    assert!(!format!("{:?}", Headers::default().bearer("secret")).contains("secret"));
    assert!(Headers::default().with("X-Key", "a\r\nHost: b").is_err());
}

#[tokio::test]
async fn tls_checks_the_server_and_presents_the_client() {
    let [server, client] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let provider = Arc::new(provider());
    let mut clients = RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(clients.into(), provider).build().unwrap(),
        )
        .with_single_cert(vec![server.cert.der().clone()], server.signing_key.serialize_der().try_into().unwrap())
        .unwrap();
    let handle = axum_server::Handle::<std::net::SocketAddr>::new();
    let listener = axum_server::bind_rustls(([127, 0, 0, 1], 0).into(), RustlsConfig::from_config(config.into()));
    tokio::spawn(listener.handle(handle.clone()).serve(routes(String::new()).into_make_service()));
    let url = format!("https://{}/whoami", handle.listening().await.unwrap());

    let (right_ca, wrong_ca) = (Some(server.cert.pem().into_bytes()), Some(client.cert.pem().into_bytes()));
    let identity = Some((client.cert.pem().into_bytes(), client.signing_key.serialize_pem().into_bytes()));
    for (ca, identity, insecure, works) in [
        (&right_ca, &identity, false, true),
        (&right_ca, &None, false, false),
        (&wrong_ca, &identity, false, false),
        (&wrong_ca, &identity, true, true),
    ] {
        let tls = Tls { ca: ca.clone(), identity: identity.clone(), insecure };
        let outcome = fetch(&tls, &url, &Headers::default(), LIMITS).await;
        assert_eq!(outcome.is_ok(), works, "{outcome:?}");
    }
}

#[tokio::test]
async fn a_guard_sees_literal_and_resolved_addresses() {
    let address = serve("").await;
    let client = Client::guarded(&Tls::default(), |_| Err("off limits".into())).unwrap();
    for host in [address.clone(), address.replace("127.0.0.1", "localhost")] {
        let error = client.get(&format!("http://{host}/whoami"), &Headers::default(), LIMITS).await.unwrap_err();
        assert!(error.to_string().contains("off limits"), "{error}");
    }
}

#[tokio::test]
async fn a_password_that_was_not_escaped_is_refused_and_not_repeated() {
    for password in ["secret/x", "secret?x", "secret#x"] {
        let url = format!("http://127.0.0.1:{password}@127.0.0.1/api");
        let client = Client::guarded(&Tls::default(), |_| Err("off limits".into())).unwrap();
        let error = client.get(&url, &Headers::default(), LIMITS).await.unwrap_err().to_string();
        assert!(error.contains("percent-encode") && !error.contains("secret"), "{error}");
    }
}

async fn serve_tls(certificate: &rcgen::Certificate, key: &KeyPair) -> String {
    let config = rustls::ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();
    let handle = axum_server::Handle::<std::net::SocketAddr>::new();
    let listener = axum_server::bind_rustls(([127, 0, 0, 1], 0).into(), RustlsConfig::from_config(config.into()));
    tokio::spawn(listener.handle(handle.clone()).serve(routes(String::new()).into_make_service()));
    format!("https://{}/whoami", handle.listening().await.unwrap())
}

#[tokio::test]
async fn a_server_s_own_certificate_is_trusted_as_ca_while_its_name_and_dates_are_right() {
    let key = KeyPair::generate().unwrap();
    let named = |name: &str| CertificateParams::new([name.to_owned()]).unwrap();
    // `openssl req -x509` marks its certificates as authorities.
    let mut authority = named("127.0.0.1");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut expired = named("127.0.0.1");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let issuer = Issuer::new(authority.clone(), KeyPair::generate().unwrap());
    for (certificate, cause) in [
        (authority.self_signed(&key), None),
        (named("127.0.0.1").signed_by(&key, &issuer), None),
        (named("other").signed_by(&key, &issuer), Some("not valid for name")),
        (expired.signed_by(&key, &issuer), Some("Expired")),
    ] {
        let certificate = certificate.unwrap();
        let tls = Tls { ca: Some(certificate.pem().into()), ..Tls::default() };
        let outcome = fetch(&tls, &serve_tls(&certificate, &key).await, &Headers::default(), LIMITS).await;
        assert!(cause.map_or(outcome.is_ok(), |cause| outcome.as_ref().unwrap_err().contains(cause)), "{outcome:?}");
    }
}

/// A proxy that tunnels CONNECT, and answers any other request with that request's head.
async fn serve_proxy() -> (String, tokio::sync::mpsc::UnboundedReceiver<String>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://ann:pw@{}", listener.local_addr().unwrap());
    let (seen, heads) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let (mut client, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
            seen.send(head.to_lowercase()).unwrap();
            let Some(server) = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()) else {
                client.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nproxied").await.unwrap();
                continue;
            };
            let mut server = tokio::net::TcpStream::connect(server).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (url, heads)
}

#[tokio::test]
async fn a_proxy_gets_plain_requests_whole_and_tls_as_a_tunnel_and_the_guard_still_applies() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let secure = serve_tls(&identity.cert, &identity.signing_key).await;
    let plain = format!("http://{}/whoami", serve("").await);
    let (proxy, mut heads) = serve_proxy().await;
    let client = |guard: Guard| {
        let proxies = Proxies { http: proxy.clone(), https: proxy.clone(), except: String::new() };
        let tls = Tls { ca: Some(identity.cert.pem().into()), ..Tls::default() };
        Client::over(Dialler::new(guard, proxies), tls.config(Checks::default()).unwrap().into())
    };
    let headers = Headers::default().bearer("t").unwrap();
    for (url, body, start) in [(&plain, "proxied", "get http://127.0.0.1"), (&secure, "Bearer t", "connect 127.0.0.1")]
    {
        assert_eq!(client(|_| Ok(())).get(url, &headers, LIMITS).await.unwrap().body, body.as_bytes());
        let head = heads.recv().await.unwrap();
        assert!(head.starts_with(start) && head.contains("proxy-authorization: basic"), "{head}");
        let refusal = client(|_| Err("off limits".into())).get(url, &headers, LIMITS).await.unwrap_err();
        assert!(refusal.to_string().contains("off limits"), "{refusal}");
    }
}

#[tokio::test]
async fn a_large_body_takes_its_own_size_and_a_permit() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = Url::parse(&format!("http://{}/", listener.local_addr().unwrap())).unwrap();
    tokio::spawn(axum::serve(listener, Router::new().route("/", get("x".repeat(1_000_000)))).into_future());
    let (client, permits) = (Client::new(&Tls::default()).unwrap(), Arc::new(Semaphore::new(1)));
    let reply = client.send(Request::get(url), Limits { bytes: 1 << 20, ..LIMITS }, Some(&permits)).await.unwrap();
    assert!(reply.response.body.len() == 1_000_000 && reply.response.body.capacity() <= 1 << 20);
    assert_eq!(permits.available_permits(), 0);
    drop(reply);
    assert_eq!(permits.available_permits(), 1);
}
