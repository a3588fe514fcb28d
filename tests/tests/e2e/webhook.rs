//! The webhook as a server: certificates, replicas, its registration, its Lease, and what it does with bad requests.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use testbed::*;

use crate::https;

const REGISTRATION: (&str, &str) = ("mutatingwebhookconfigurations", "vpa-webhook-config");
const LEASE: (&str, &str) = ("lease", "vpa-admission-controller");
const SECRET: (&str, &str) = ("secret", "podfit-webhook-certs");
const QUICK: &str = "--status-lease-update-interval=1s";

/// A bare control plane on which no webhook has left anything. A cluster has one registration, so tests take turns.
pub fn own_cluster() -> MutexGuard<'static, Cluster> {
    static CLUSTER: LazyLock<Mutex<Cluster>> = LazyLock::new(|| {
        Cluster::start(Options { controllers: "", simulated_node: false, ..Options::default() }).into()
    });
    let cluster = CLUSTER.lock().unwrap_or_else(PoisonError::into_inner);
    let api = cluster.within("podfit");
    for (kind, name) in [REGISTRATION, LEASE] {
        api.try_get(kind, name).inspect(|_| api.delete(kind, name));
    }
    api.patch(SECRET.0, SECRET.1, json!({"data": null}));
    cluster
}

/// Whether the API server reaches a webhook, which gives a VPA its default mode.
fn is_reached(api: &Api) -> bool {
    let mut vpa = vpa("any", "Off");
    vpa["spec"].as_object_mut().unwrap().remove("updatePolicy");
    api.dry_run(&vpa).is_ok_and(|admitted| admitted["spec"]["updatePolicy"]["updateMode"] == "Recreate")
}

/// The certificate that a new connection gets, which the registration must vouch for.
#[track_caller]
fn served(api: &Api, webhook: &Component) -> Vec<u8> {
    // The test may be held up between reading the registration and connecting, for longer than the webhook waits.
    let stream =
        https::connect(webhook, &https::trusted(api)).or_else(|_| https::connect(webhook, &https::trusted(api)));
    stream.unwrap().conn.peer_certificates().unwrap()[0].to_vec()
}

fn renewal(api: &Api) -> Value {
    api.within("podfit").get(LEASE.0, LEASE.1)["spec"]["renewTime"].clone()
}

#[test]
fn replicas_share_one_authority_and_renew_it_with_no_failed_request() {
    let cluster = own_cluster();
    let port = free_port();
    let flags = ["--tls-lifetime=30s", &format!("--webhook-port={port}"), &format!("--port={port}")];
    let mut replicas = [&flags[..], &flags[..2], &flags[..2]].map(|flags| cluster.spawn_component("webhook", flags));
    replicas.iter_mut().for_each(Component::wait_ready);
    wait("the registration to take effect", || is_reached(&cluster));
    let first = https::trusted(&cluster).remove(0);

    let (mut certificates, mut most_trusted) = (BTreeSet::new(), 0);
    wait("the first authority to be retired", || {
        assert!(is_reached(&cluster));
        certificates.extend(replicas.iter().map(|replica| served(&cluster, replica)));
        let trusted = https::trusted(&cluster);
        most_trusted = most_trusted.max(trusted.len());
        !trusted.contains(&first)
    });
    assert_eq!((most_trusted, certificates.len()), (2, 2 * replicas.len()));
    assert!(replicas.iter().all(|replica| !replica.log().contains("PRIVATE KEY")));
}

#[test]
fn a_restart_keeps_the_authority_and_emptying_the_secret_replaces_it() {
    let cluster = own_cluster();
    let podfit = cluster.within("podfit");
    let mut webhook = cluster.start_webhook(&[QUICK]);
    let authorities = https::trusted(&cluster);
    webhook.restart();
    let before = served(&cluster, &webhook);
    assert_eq!(https::trusted(&cluster), authorities);

    podfit.patch(SECRET.0, SECRET.1, json!({"data": null}));
    wait("a certificate from a new authority", || served(&cluster, &webhook) != before);
    assert!(is_reached(&cluster));
}

#[test]
fn mounted_certificates_and_authorities_reload_with_no_failed_request() {
    let cluster = own_cluster();
    let dir = scratch_dir("mounted");
    let mount = |name: &str, from| fs::copy(from, dir.join(name)).unwrap();
    let issue = |authority: &Authority| {
        let identity = authority.issue("webhook", &["127.0.0.1"]);
        mount("tls-cert-file", identity.certificate);
        mount("tls-private-key", identity.key);
    };
    let (old, new) = (Authority::new("webhook"), Authority::new("webhook"));
    mount("client-ca-file", old.certificate.clone());
    issue(&old);
    let files = ["client-ca-file", "tls-cert-file", "tls-private-key"];
    let files = files.map(|name| format!("--{name}={}", dir.join(name).display()));
    let webhook = cluster.start_webhook(&[QUICK, "--min-tls-version=tls1_3", &files[0], &files[1], &files[2]]);
    let wait_for_other_than = |webhook: &Component, before: Vec<u8>| {
        wait("a new certificate", || {
            assert!(is_reached(&cluster));
            Some(served(&cluster, webhook)).filter(|now| *now != before)
        })
    };

    let first = served(&cluster, &webhook);
    issue(&old);
    let second = wait_for_other_than(&webhook, first);

    issue(&new);
    webhook.wait_log("is not signed by an authority in");
    assert_eq!(served(&cluster, &webhook), second);
    mount("client-ca-file", new.certificate.clone());
    wait_for_other_than(&webhook, second);

    for upstream_s in ["New certificate found, reloading", "New client CA found", "Successfully patched webhook"] {
        assert!(webhook.log().contains(upstream_s), "{upstream_s}");
    }
    let trusted = https::trusted(&cluster);
    assert_eq!(trusted.len(), 2, "other replicas may still serve under the old authority");
    assert!(https::connect_with(&webhook, &trusted, &[&rustls::version::TLS12]).is_err());
    assert_eq!(cluster.within("podfit").get(SECRET.0, SECRET.1)["data"], Value::Null);
}

#[test]
fn the_registration_follows_the_flags_is_repaired_and_is_otherwise_left_alone() {
    let cluster = own_cluster();
    let flags = [QUICK, "--ignored-vpa-object-namespaces=podfit,kube-system", "--webhook-labels=team:platform"];
    let webhook = cluster.start_webhook(&[&flags[..], &["--webhook-timeout-seconds=7"]].concat());
    let registration = cluster.get(REGISTRATION.0, REGISTRATION.1);
    let hook = &registration["webhooks"][0];
    assert_eq!(registration["metadata"]["labels"], json!({"team": "platform"}));
    assert_eq!((&hook["timeoutSeconds"], &hook["failurePolicy"]), (&json!(7), &json!("Ignore")));
    assert!(is_reached(&cluster) && !is_reached(&cluster.within("kube-system")));

    let writes = || cluster.calls().iter().filter(|call| call.wrote() && call.resource != "leases").count();
    let before = writes();
    for _ in 0..2 {
        let last = renewal(&cluster);
        wait("a renewal", || renewal(&cluster) != last);
    }
    assert_eq!(writes(), before);

    cluster.delete(REGISTRATION.0, REGISTRATION.1);
    wait("the registration to be back", || cluster.try_get(REGISTRATION.0, REGISTRATION.1).is_some());
    served(&cluster, &webhook);
}

#[test]
fn the_lease_is_renewed_only_while_the_api_server_reaches_the_webhook() {
    let cluster = own_cluster();
    let mut webhook = cluster.start_webhook(&[QUICK]);
    let port = webhook.flag("port").to_owned();
    assert!(webhook.terminate().success());
    let registration = cluster.get(REGISTRATION.0, REGISTRATION.1);
    let trust = |bundle: &Value| {
        let hooks = json!({"webhooks": [{"name": "vpa.k8s.io", "clientConfig": {"caBundle": bundle}}]});
        cluster.call("STRATEGIC", &cluster.path(REGISTRATION.0, REGISTRATION.1), &hooks).unwrap();
    };
    let wrong = fs::read(Authority::new("wrong").certificate).unwrap();
    trust(&base64::Engine::encode(&base64::prelude::BASE64_STANDARD, wrong).into());
    let last = renewal(&cluster);

    let webhook = cluster.start_component("webhook", &[QUICK, "--register-webhook=false", &format!("--port={port}")]);
    webhook.wait_log("did not pass through the webhook");
    assert_eq!((renewal(&cluster), webhook.metric("podfit_webhook_reachable", &[])), (last.clone(), 0.0));

    trust(&registration["webhooks"][0]["clientConfig"]["caBundle"]);
    wait("a renewal", || renewal(&cluster) != last);
    assert_eq!(cluster.within("podfit").list("vpa"), Vec::<Value>::new());
}

#[test]
fn a_gate_that_is_off_refuses_its_mode_and_a_boost_stops_at_the_flags_maximum() {
    let cluster = own_cluster();
    let _webhook = cluster.start_webhook(&["--feature-gates=InPlace=false", "--max-allowed-cpu-boost=1500m"]);
    let ns = cluster.namespace("flags");
    assert!(ns.dry_run(&vpa("solo", "InPlace")).unwrap_err().message.contains("needs the feature gate InPlace"));

    let boost = json!({"cpu": {"type": "Factor", "factor": 4}});
    ns.apply(merge(
        vpa("solo", "Off"),
        json!({"spec": {"targetRef": {"apiVersion": "v1", "kind": "Pod"}, "startupBoost": boost}}),
    ));
    let spec = json!({"containers": [container("app", "1", "")]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "solo"}, "spec": spec});
    wait_eq("the boosted request", Some(1500), || ns.dry_run(&pod).unwrap().request("app", "cpu"));
}

#[test]
fn a_forbidden_watch_fails_readiness_and_names_the_rule() {
    let cluster = own_cluster();
    let rules = cluster.get("clusterroles", "podfit-webhook")["rules"].clone();
    let narrowed: Value = rules.to_string().replace("\"limitranges\"", "\"nothing\"").parse().unwrap();
    cluster.patch("clusterroles", "podfit-webhook", json!({"rules": narrowed}));
    let as_webhook = Api::connect(&cluster.kubeconfig_for("podfit", "podfit-webhook"));
    wait("the role to change", || as_webhook.call("GET", "/api/v1/limitranges", &Value::Null).is_err());

    let mut webhook = cluster.spawn_component("webhook", &[QUICK]);
    let rule = r#"resources: ["limitranges"], verbs: ["list", "watch"]"#;
    let (status, _) = wait("the missing rule", || webhook.http("/readyz").filter(|(_, page)| page.contains(rule)));
    let lease = cluster.within("podfit").try_get(LEASE.0, LEASE.1);
    cluster.patch("clusterroles", "podfit-webhook", json!({"rules": rules}));
    assert_eq!((status, lease), (503, None));
    webhook.wait_ready();
}

#[test]
fn sigterm_lets_a_request_under_way_finish() {
    let cluster = own_cluster();
    let mut webhook = cluster.start_webhook(&[]);
    let body = review(json!({})).to_string();
    let mut stream = https::connect(&webhook, &https::trusted(&cluster)).unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(head.as_bytes()).unwrap();
    std::io::Read::read_exact(&mut stream, &mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    webhook.signal("TERM");
    webhook.wait_log("shutting down");
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(https::answer(stream).0, 200);
    assert!(webhook.wait_exit().success());
}

fn review(pod: Value) -> Value {
    let resource = json!({"group": "", "version": "v1", "resource": "pods"});
    let request =
        json!({"uid": "7", "resource": resource, "namespace": "default", "operation": "CREATE", "object": pod});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

#[test]
fn a_malformed_or_oversized_body_gets_a_4xx_and_an_unreadable_pod_is_admitted_unchanged() {
    let (cluster, webhook) = Cluster::shared_with_webhook();
    let post = |length, body: &str| {
        let mut stream = https::connect(webhook, &https::trusted(&cluster)).unwrap();
        https::post(&mut stream, length, body);
        https::answer(stream)
    };
    let whole = review(json!({})).to_string();
    for body in ["", "{}", r#"{"request":null}"#, "kind: AdmissionReview", &whole[..60], &"[".repeat(10_000)] {
        let (status, message) = post(body.len(), body);
        assert!(status == 400 && message.contains("not an AdmissionReview"), "{body:.60}: {status} {message}");
    }
    // None of the body is sent, so this answer cannot have waited for it.
    assert_eq!(post((8 << 20) + 1, ""), (413, "the body is over 8 MiB".into()));

    for pod in [json!(null), json!({"spec": {"containers": 3}}), json!({"spec": {"overhead": {"cpu": "much"}}})] {
        let body = review(pod).to_string();
        let response = post(body.len(), &body).1.parse::<Value>().unwrap()["response"].clone();
        assert_eq!(
            (&response["uid"], &response["allowed"], &response["patch"]),
            (&json!("7"), &json!(true), &json!(null))
        );
    }
    assert_eq!(webhook.metric("podfit_admission_refusals_total", &[("reason", "TooLarge")]), 1.0);
}

/// The two VPAs that upstream's end-to-end suite expects a refusal for.
#[test]
fn a_quantity_that_cannot_be_parsed_is_refused_in_upstream_s_words() {
    let ns = Namespace::with_webhook("quantities");
    let with = |policy: Value| {
        let policies = json!({"containerPolicies": [merge(json!({"containerName": "*"}), policy)]});
        merge(vpa("oom-test-vpa", "Recreate"), json!({"spec": {"resourcePolicy": policies}}))
    };
    let refusal = |policy| ns.dry_run(&with(policy)).unwrap_err().message;
    let upstream_s = "admission webhook \"vpa.k8s.io\" denied the request: VerticalPodAutoscaler.autoscaling.k8s.io \
        \"oom-test-vpa\" is invalid: .: Internal error: quantities must match the regular expression \
        '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";
    let ratio = json!({"oomBumpUpRatio": "not-a-number", "oomMinBumpUp": 104_857_600});
    let message = refusal(ratio.clone());
    assert_eq!(message, upstream_s);
    assert!(refusal(json!({"minAllowed": {"requests": {"cpu": "50m"}}})).contains("denied the request:"));
    assert!(refusal(json!({"maxAllowed": {"memory": "2GB"}})).contains(upstream_s));

    let file = scratch_dir("vpa").join("vpa.json");
    for (policy, words) in [
        (ratio, ["containerPolicies[0].oomBumpUpRatio", "\"not-a-number\" is not a quantity"]),
        (json!({"minAllowed": {"memory": "lots"}}), ["minAllowed", "lots"]),
    ] {
        fs::write(&file, with(policy).to_string()).unwrap();
        let mut kubectl = ns.cluster.command(tool("kubectl"));
        let output = kubectl.args(["create", "--validate=false", "-n", &ns.name, "-f"]).arg(&file).output().unwrap();
        let shown = String::from_utf8(output.stderr).unwrap();
        assert!(words.iter().all(|word| shown.contains(word)), "{shown}");
    }
}

#[test]
fn a_failing_watch_of_scaled_objects_costs_neither_readiness_nor_the_lease() {
    let cluster = own_cluster();
    let (proxy, through_proxy) = cluster.proxy_for("webhook");
    proxy.set_rule(|_, uri| if uri.contains("scaledobjects") { Treatment::Hang } else { Treatment::Forward });
    let webhook = cluster.start_webhook(&[QUICK, &through_proxy]);
    assert_eq!(webhook.metric("podfit_stale_watches", &[("resource", "scaledobjects")]), 1.0);
    let last = renewal(&cluster);
    wait("a renewal", || renewal(&cluster) != last);
}

/// Argo CD and `kubectl delete` remove the chart's objects in any order, and may run no Helm hook.
#[test]
fn the_registration_goes_with_the_chart_s_objects_though_the_webhook_still_runs() {
    let objects = render_chart(&[]);
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment" && it.name() == "podfit-webhook").unwrap();
    let mut flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"].items().iter().map(Value::text);
    let owner = flags.find(|flag| flag.starts_with("--registration-owner=")).unwrap();

    let cluster =
        Cluster::start(Options { controllers: "garbagecollector", simulated_node: false, ..Options::default() });
    let webhook = cluster.start_webhook(&[QUICK, owner]);
    cluster.delete("clusterroles", "podfit-webhook");
    wait("the registration to go", || cluster.try_get(REGISTRATION.0, REGISTRATION.1).is_none());
    webhook.wait_log("RBAC forbids get, create or patch on the MutatingWebhookConfiguration");
    assert!(cluster.try_get(REGISTRATION.0, REGISTRATION.1).is_none());
}
