//! Aggregated APIs, such as `metrics.k8s.io`, served from the test's own process.

use std::net::{Ipv4Addr, TcpListener};

use axum_server::tls_rustls::RustlsConfig;
use serde_json::{Value, json};

use crate::{Cluster, Identity, merge, runtime, wait};

impl Cluster {
    /// Serves an aggregated API from `router`, which must answer `/apis/<group>/<version>` with a resource list.
    pub fn serve_api(&self, group: &str, version: &str, router: axum::Router) {
        self.route_api(group, version, self.serve_tls(Ipv4Addr::LOCALHOST, router));
    }

    /// Routes an aggregated API to a TLS server on a loopback port, and waits until the API server reaches it.
    pub fn route_api(&self, group: &str, version: &str, port: u16) {
        self.route_api_to(Ipv4Addr::LOCALHOST, port, group, version);
    }

    /// Serves `router` with a certificate from [`Self::authority`], and returns its port.
    pub fn serve_tls(&self, address: Ipv4Addr, router: axum::Router) -> u16 {
        let Identity { certificate, key } = self.authority().issue("aggregated-api", &["localhost", "127.0.0.1"]);
        let listener = TcpListener::bind((address, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("a non-blocking socket");
        let port = listener.local_addr().expect("a bound address").port();
        runtime().spawn(async move {
            let tls = RustlsConfig::from_pem_file(certificate, key).await?;
            axum_server::from_tcp_rustls(listener, tls)?.serve(router.into_make_service()).await
        });
        port
    }

    pub(crate) fn route_api_to(&self, address: Ipv4Addr, port: u16, group: &str, version: &str) {
        let (service, name) = (group.replace('.', "-"), format!("{version}.{group}"));
        let apply = |kind: &str, fields: Value| {
            let metadata = json!({"name": service, "namespace": "kube-system"});
            self.apply(merge(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}), fields));
        };
        // Endpoints may not be on loopback.
        if address.is_loopback() {
            apply("Service", json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}));
        } else {
            apply("Service", json!({"spec": {"ports": [{"port": port}]}}));
            apply("Endpoints", json!({"subsets": [{"addresses": [{"ip": address}], "ports": [{"port": port}]}]}));
        }
        self.apply(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name},
            "spec": {
                "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
                "insecureSkipTLSVerify": true, "service": {"namespace": "kube-system", "name": service, "port": port},
            },
        }));
        wait(&format!("{name} to be served"), || {
            self.call("GET", &format!("/apis/{group}/{version}"), &Value::Null).is_ok()
        });
    }
}
