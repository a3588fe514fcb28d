//! A cluster with one of everything that the plugin has something to say about. No recommender or updater runs in it, so
//! it stands still.

use std::path::PathBuf;
use std::sync::LazyLock;

use testbed::*;

pub struct Scene {
    pub shop: Namespace,
    /// The kubeconfig of an account that may read everything.
    pub reader: PathBuf,
    _blog: Namespace,
    _webhook: Component,
}

impl Scene {
    pub fn shared() -> &'static Self {
        static SCENE: LazyLock<Scene> = LazyLock::new(|| {
            let cluster = Cluster::start(Options::default());
            let (shop, blog) = (cluster.namespace("shop"), cluster.namespace("blog"));
            fill_shop(&shop);
            fill_blog(&blog);
            let reader = super::reader(&cluster, "reader", None, &["*"]);
            Scene { shop, reader, _blog: blog, _webhook: cluster.start_webhook(&[]) }
        });
        &SCENE
    }
}

fn fill_shop(ns: &Namespace) {
    for (name, cpu, memory) in
        [("web", "480m", "230Mi"), ("api", "310m", "980Mi"), ("cache", "190m", "990Mi"), ("search", "240m", "420Mi")]
    {
        ns.script(name).usage(cpu, memory);
    }
    ns.script("web").container("proxy").usage("12m", "30Mi");
    let web = [container("app", "100m/200m", "256Mi/512Mi"), container("proxy", "50m", "64Mi")];
    let cache = deployment("cache", 2, &[container("app", "250m", "1Gi/1Gi")]);
    let workloads = [
        deployment("web", 3, &web),
        deployment("api", 4, &[container("app", "2", "4Gi")]),
        deployment("search", 2, &[container("app", "300m", "512Mi")]),
        merge(cache, json!({"kind": "StatefulSet"})),
        // These have no VPA. YAML would read the first name as a number, and a VPA has the second.
        deployment("404", 0, &web),
        deployment("cache", 0, &web),
    ];
    let workloads = workloads.map(|workload| ns.apply(workload));
    for workload in &workloads[..4] {
        ns.wait_ready(workload.name(), workload["spec"]["replicas"].as_u64().unwrap() as usize);
    }
    let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": web}}}});
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": job});
    ns.apply(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}));

    let policy = |policy: Value| json!({"spec": {"resourcePolicy": {"containerPolicies": [policy]}}});
    let store = json!({"metadata": {"labels": {"team": "store"}}});
    ns.apply(merge(vpa("web", "InPlaceOrRecreate"), policy(json!({"containerName": "proxy", "mode": "Off"}))));
    ns.recommend("web", "585m..587m..670m", "270Mi..297164212..300Mi");
    ns.apply(merge(vpa("api", "Off"), store.clone()));
    ns.recommend("api", "322m..410m..468m", "1181Mi..1238659775..1351Mi");
    ns.vpa("search", "Recreate");
    ns.recommend("search", "260m..296m..340m", "480Mi..523Mi..600Mi");
    ns.vpa("ghost", "Off");
    ns.patch(
        "vpa",
        "ghost/status",
        json!({"status": {"conditions": [{"type": "RecommendationProvided", "status": "False"}]}}),
    );
    let cache = merge(vpa("cache", "Recreate"), json!({"spec": {"targetRef": {"kind": "StatefulSet"}}}));
    ns.apply(merge(merge(cache, store), policy(json!({"containerName": "*", "minAllowed": {"cpu": "100m"}}))));
    ns.recommend("cache", "202m..271m..338m", "1238350194..1389197403..1515Mi");
    checkpoint(
        ns,
        "cache",
        &[(9, 900), (10, 2500), (11, 6000), (12, 10000), (13, 8000), (14, 4000), (15, 2600), (16, 1500), (19, 900)],
        &[(36, 4000), (37, 10000), (38, 3000), (39, 2500)],
    );
    checkpoint(
        ns,
        "api",
        &[(15, 3000), (16, 7000), (17, 10000), (18, 8000), (19, 4000), (20, 2500), (21, 1200)],
        &[(36, 6000), (37, 10000)],
    );

    ns.apply_yaml(
        "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: cache}, \
          spec: {minAvailable: 2, selector: {matchLabels: {app: cache}}}}",
    );
    ns.apply_yaml(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, spec: {hard: {requests.memory: 21000Mi}}}",
    );
    wait("the PDB's status", || ns.get("pdb", "cache")["status"]["currentHealthy"] == 2);
    wait("the quota's status", || ns.get("quota", "team")["status"]["used"]["requests.memory"].is_string());
}

/// A custom owner whose kind is not fit for HTML, and two VPAs on it.
fn fill_blog(ns: &Namespace) {
    let resource =
        json!({"name": "sites", "singularName": "", "namespaced": true, "kind": "<b>Site", "verbs": ["get"]});
    let discovery = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "example.com/v1", "resources": [resource]});
    let metadata = json!({"namespace": ns.name, "name": "main", "uid": "1"});
    let scale =
        json!({"metadata": metadata, "spec": {"replicas": 1}, "status": {"replicas": 1, "selector": "app=site"}});
    let routes = axum::Router::new().route("/apis/example.com/v1", axum::routing::get(axum::Json(discovery)));
    ns.cluster.serve_api("example.com", "v1", routes.fallback(axum::Json(scale)));
    ns.script("site").usage("20m", "90Mi");
    let target = json!({"apiVersion": "example.com/v1", "kind": "<b>Site", "name": "main"});
    let owner = merge(target.clone(), json!({"uid": "1", "controller": true}));
    let metadata = json!({"name": "site", "labels": {"app": "site"}, "ownerReferences": [owner]});
    let spec = json!({"containers": [container("app", "500m", "1Gi")]});
    ns.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    ns.wait_ready("site", 1);
    for name in ["first", "second"] {
        ns.apply(merge(vpa(name, "Initial"), json!({"spec": {"targetRef": target}})));
        ns.recommend(name, "25m", "250Mi");
    }
}

/// A week of history as upstream's recommender saves it, given as weights by bucket.
fn checkpoint(ns: &Namespace, vpa: &str, cpu: &[(u8, u32)], memory: &[(u8, u32)]) {
    let now = jiff::Timestamp::now();
    let ago = |hours: u64| format!("{:.0}", now - seconds(hours * 3600));
    let histogram = |weights: &[(u8, u32)]| {
        let weights: serde_json::Map<_, _> =
            weights.iter().map(|(bucket, weight)| (bucket.to_string(), json!(weight))).collect();
        json!({"referenceTimestamp": ago(0), "totalWeight": 100, "bucketWeights": weights})
    };
    ns.apply(json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscalerCheckpoint",
        "metadata": {"name": format!("{vpa}-app")},
        "spec": {"vpaObjectName": vpa, "containerName": "app"},
        "status": {
            "version": "v3",
            "firstSampleStart": ago(7 * 24),
            "lastSampleStart": ago(0),
            "totalSamplesCount": 20_160,
            "cpuHistogram": histogram(cpu),
            "memoryHistogram": histogram(memory),
        },
    }));
}
