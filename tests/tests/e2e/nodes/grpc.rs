//! The externalgrpc contract, in both ages of its fields, over mutual TLS.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use testbed::protobuf::{double, field, fields, integer, number, text};

use super::*;

/// A provider for the group `small`. Its own options let a node go after a second, which the flags would not.
fn provider(fleet: Weak<Fleet>, is_old: bool, list_fails: Arc<AtomicBool>) -> axum::Router {
    testbed::grpc::unary(move |method, request| {
        let fleet = fleet.upgrade().ok_or(testbed::grpc::UNAVAILABLE)?;
        let grow_by = |delta| {
            fleet.set_target("small", fleet.target("small") + delta);
            Vec::new()
        };
        Ok(match method {
            "Refresh" | "Cleanup" => Vec::new(),
            "NodeGroups" if list_fails.load(Ordering::SeqCst) => return Err(testbed::grpc::UNAVAILABLE),
            "NodeGroups" => ["small", "broken"].map(|id| field(1, [field(1, id), integer(3, 10)].concat())).concat(),
            "NodeGroupIncreaseSize" => grow_by(number(request, 1)),
            "NodeGroupDeleteNodes" => {
                let nodes = fields(request, 1);
                for node in &nodes {
                    assert_eq!(text(node, 1), format!("test://{}", text(node, 2)));
                    let marked = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": "yes"}}});
                    fleet.patch("machines", &text(node, 2), marked);
                }
                grow_by(-(nodes.len() as i64))
            }
            _ if text(request, 1) == "broken" => return Err(testbed::grpc::UNAVAILABLE),
            "NodeGroupTargetSize" => integer(1, fleet.target("small")),
            "NodeGroupNodes" => {
                let instance = |machine: &Value| {
                    let state = if machine["status"]["nodeRef"].is_null() { 2 } else { 1 };
                    field(1, [field(1, format!("test://{}", machine.name())), field(2, integer(1, state))].concat())
                };
                fleet.machines("small").iter().flat_map(instance).collect()
            }
            "NodeGroupTemplateNodeInfo" => {
                let amounts = [("cpu", "4"), ("memory", "14Gi"), ("pods", "110")];
                let list =
                    |list| amounts.map(|(name, it)| field(list, [field(1, name), field(2, field(1, it))].concat()));
                let label = field(11, [field(1, "group"), field(2, "small")].concat());
                field(
                    if is_old { 1 } else { 2 },
                    [field(1, label), field(3, [list(1), list(2)].concat().concat())].concat(),
                )
            }
            "NodeGroupGetOptions" => {
                let sent = fields(request, 2).concat();
                assert_eq!([3, 8].map(|age| number(&fields(&sent, age).concat(), 1)), [3_600_000_000_000, 3600]);
                let second = if is_old { field(3, integer(1, 1_000_000_000)) } else { field(8, integer(1, 1)) };
                field(1, [double(1, 0.5), second].concat())
            }
            _ => return Err(testbed::grpc::UNIMPLEMENTED),
        })
    })
}

/// Serves only clients that have a certificate of the same authority. Returns the port.
fn serve_mutual_tls(authority: &Authority, router: axum::Router) -> u16 {
    let Identity { certificate, key } = authority.issue("provider", &["localhost"]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&authority.certificate).unwrap()).unwrap();
    #[allow(deprecated, reason = "tests need no post-quantum algorithms")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let clients =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), ring.clone()).build().unwrap();
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(certificate).unwrap()], PrivateKeyDer::from_pem_file(key).unwrap());
    let tls = rustls::ServerConfig::builder_with_provider(ring).with_safe_default_protocol_versions().unwrap();
    let mut tls = tls.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
    tls.alpn_protocols = vec![b"h2".into()];
    let (port, tls) = (free_port(), axum_server::tls_rustls::RustlsConfig::from_config(tls.into()));
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], port));
    runtime().spawn(async move { axum_server::bind_rustls(address, tls).serve(router.into_make_service()).await });
    port
}

#[test]
fn a_group_grows_from_zero_and_shrinks_by_its_own_options_whatever_the_age_of_the_provider() {
    let (fleet, ns) = fleet(0);
    let (fleet, list_fails) = (Arc::new(fleet), Arc::new(AtomicBool::new(false)));
    for is_old in [true, false] {
        let router = provider(Arc::downgrade(&fleet), is_old, list_fails.clone());
        let config = if is_old {
            format!("address: {}", serve(router))
        } else {
            let authority = Authority::new("provider");
            let Identity { certificate, key } = authority.issue("podfit", &[]);
            let address = format!("localhost:{}", serve_mutual_tls(&authority, router));
            json!({"address": address, "cert": certificate, "key": key, "cacert": authority.certificate}).to_string()
        };
        let file = scratch_dir("provider").join("config.yaml");
        std::fs::write(&file, config).unwrap();
        let config = format!("--cloud-config={}", file.display());
        let nodes = start(&ns, &["--cloud-provider=externalgrpc", &config, "--scale-down-unneeded-time=1h"]);

        let in_group = json!({"spec": {"template": {"spec": {"nodeSelector": {"group": "small"}}}}});
        ns.roll_out(merge(deployment("web", 2, &[container("app", "3", "1Gi")]), in_group));
        list_fails.store(true, Ordering::SeqCst);
        wait_report(&ns, "cannot read the node groups: NodeGroups failed");
        ns.delete("deployment", "web");
        nodes.wait_passes(2);
        assert_eq!(fleet.target("small"), 2);
        list_fails.store(false, Ordering::SeqCst);
        fleet.wait_nodes("small", 0);
        wait_report(&ns, "gRPC status 14");
    }
    assert_eq!(fleet.undrained(), [""; 0]);
}
