//! Starts the adapter: its listener, its certificate, and the watch that says who the front proxy is.

use std::net::TcpListener;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use podfit_certs::{Keeper, Registration, SharedAuthority};
use podfit_cluster::watch::{Event, Source};
use rustls::ServerConfig;
use serde_json::{Value, json};

use super::front_proxy::{FrontProxy, KeyHolder};
use super::group::{GROUP, VERSION};
use super::permissions::Permissions;
use super::routes::{Adapter, routes};
use crate::locks::lock;
use crate::objects::Objects;
use crate::scaled_object::Entry;
use crate::worker::{Worker, home};

const AUTHENTICATION: &str = "extension-apiserver-authentication";
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(365 * 86_400);
const CERTIFICATE_CHECK: Duration = Duration::from_secs(10);

/// Serves the signals of `objects` in the background.
pub fn start(worker: &Arc<Worker>, objects: Arc<Objects<Entry>>) -> Result<()> {
    let (flags, runtime) = (&worker.flags, &worker.runtime);
    let listener = TcpListener::bind(&*podfit_cluster::listen_addresses((flags.bind_address, flags.port).into()));
    let listener = listener
        .with_context(|| format!("cannot listen on {}:{}; choose another --port", flags.bind_address, flags.port))?;
    listener.set_nonblocking(true)?;

    let permissions = Permissions::new(runtime.urgent.clone());
    let adapter = Arc::new(Adapter { worker: worker.clone(), objects, front_proxy: Mutex::default(), permissions });
    watch_front_proxy(adapter.clone());

    let keeper = keeper(worker);
    let tls = ServerConfig::builder_with_provider(podfit_certs::provider().into())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(KeyHolder::default()))
        .with_cert_resolver(keeper.resolver());
    let (gate, mut serving) = (runtime.health.gate("issuing the adapter's certificate"), false);
    let keeping = keeper.run(CERTIFICATE_CHECK, move |outcome| match outcome {
        Ok(_) => {
            serving = true;
            gate.open();
        }
        // The certificate in service stays good, so an API outage must not take the replica out of its Service.
        Err(error) if serving || gate.shut(error.to_string()) => tracing::warn!("{error}"),
        Err(_) => {}
    });
    runtime.spawn_critical("the keeper of the adapter's certificate", async { match keeping.await {} });
    let server = podfit_certs::serve(listener, tls, routes(adapter), runtime.shutdown.clone().cancelled_owned());
    runtime.spawn_critical("the server of external metrics", async {
        if let Err(error) = server.await {
            tracing::error!("cannot serve external metrics: {error}");
        }
    });
    Ok(())
}

/// The APIService is the installer's to create and delete: one left behind would stall every namespace's deletion. The
/// worker only fills in its `caBundle`, and only while it points here.
fn keeper(worker: &Worker) -> Keeper {
    let (client, service, namespace) =
        (worker.runtime.urgent.clone(), worker.flags.adapter_service.clone(), home(&worker.runtime));
    let name = format!("{VERSION}.{GROUP}");
    let authority = SharedAuthority {
        client: client.clone(),
        namespace: namespace.clone(),
        secret: worker.flags.tls_secret.clone(),
        hosts: vec![format!("{service}.{namespace}.svc")],
        lifetime: AUTHORITY_LIFETIME,
    };
    let manifest = json!({"metadata": {"name": name}, "spec": {"caBundle": ""}});
    let warned = Once::new();
    let wants_bundle = move |live: &Value| {
        let spec = &live["spec"];
        let points_here = spec["service"]["name"] == *service && spec["service"]["namespace"] == *namespace;
        if !points_here {
            warned.call_once(|| {
                tracing::warn!(
                    "the APIService {name} does not point at the Service {namespace}/{service}, so generated HPAs get no \
                     external metrics; install it with the chart, or use --scaled-object-mode=direct"
                );
            });
        }
        points_here && spec["insecureSkipTLSVerify"] != true
    };
    let registration = Registration::new::<APIService>(client, manifest, "/spec/caBundle").only_if(wants_bundle);
    Keeper::new(podfit_certs::Source::Shared(authority), Some(registration))
}

fn watch_front_proxy(adapter: Arc<Adapter>) {
    let source = Source {
        fields: Some(format!("metadata.name={AUTHENTICATION}")),
        ..Source::of::<ConfigMap>(Some("kube-system"))
    };
    source.watch(&adapter.worker.runtime.clone(), move |event| {
        let Event::Apply(raw) = event else { return };
        let data = raw.parse::<ConfigMap>().map(|map| map.data.unwrap_or_default());
        let proxy = data.map_err(Into::into).and_then(|data| FrontProxy::new(&data));
        let proxy = proxy.inspect_err(|error| tracing::warn!("the ConfigMap kube-system/{AUTHENTICATION}: {error:#}"));
        *lock(&adapter.front_proxy) = proxy.ok().map(Arc::new);
    });
}
