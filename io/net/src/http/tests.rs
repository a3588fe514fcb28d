//! The client against servers that the tests start on loopback.

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use axum_server::tls_rustls::RustlsConfig;
use rustls::server::WebPkiClientVerifier;

use super::*;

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
