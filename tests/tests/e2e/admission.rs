//! What the webhook does to new pods and to VPAs, as the API server's clients see it.

use testbed::*;

/// A namespace with a Deployment `web` of no replicas, whose pods the test creates itself as dry runs.
struct Web {
    ns: Namespace,
    pod: Value,
}

impl Web {
    fn new(name: &str, containers: &[Value]) -> Self {
        let ns = Namespace::with_webhook(name);
        ns.apply(deployment("web", 0, containers));
        let owner = wait("a ReplicaSet", || ns.list("replicasets").pop());
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner.name(), "uid": owner.uid(), "controller": true});
        let metadata = json!({"generateName": "web-", "labels": {"app": "web"}, "ownerReferences": [owner]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}});
        Self { ns, pod }
    }

    fn vpa(&self, mode: &str, spec: Value) {
        self.ns.apply(merge(vpa("web", mode), json!({"spec": spec})));
    }

    fn policies(&self, policies: Value) {
        self.vpa("Initial", json!({"resourcePolicy": {"containerPolicies": policies}}));
    }

    fn limit_range(&self, limit: Value) {
        let metadata = json!({"name": "range"});
        self.ns.apply(
            json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [limit]}}),
        );
    }

    /// Waits until a new pod's containers get these resources, written as for [`container`], and returns that pod.
    #[track_caller]
    fn gets(&self, expected: &[(&str, &str, &str)]) -> Value {
        let wanted: Vec<_> = expected.iter().map(|(name, cpu, memory)| container(name, cpu, memory)).collect();
        let figures = |pod: &Value| {
            let of = |name| ["cpu", "memory"].map(|resource| (pod.request(name, resource), pod.limit(name, resource)));
            expected.iter().map(|(name, ..)| of(name)).collect::<Vec<_>>()
        };
        let wanted = Ok::<_, ApiError>(figures(&json!({"spec": {"containers": wanted}})));
        wait_eq("a new pod's resources", wanted, || self.ns.dry_run(&self.pod).map(|pod| figures(&pod)));
        self.ns.dry_run(&self.pod).unwrap()
    }
}

#[test]
fn new_pods_get_the_target_in_every_mode_but_off() {
    let web = Web::new("admit-modes", &[container("app", "100m", "200Mi")]);
    for (mode, cpu) in
        [("Initial", "1"), ("Recreate", "2"), ("Auto", "3"), ("InPlaceOrRecreate", "4"), ("InPlace", "5")]
    {
        web.ns.vpa("web", mode);
        web.ns.recommend("web", cpu, "1238659775");
        web.gets(&[("app", cpu, "1238659775")]);
    }
    web.ns.vpa("web", "Off");
    assert_eq!(web.gets(&[("app", "100m", "200Mi")])["metadata"]["annotations"], Value::Null);
}

#[test]
fn a_controllers_pods_are_sized_and_annotated_and_can_still_be_patched() {
    let web = Web::new("admit-real", &[container("app", "100m/200m", "200Mi"), container("proxy", "10m", "")]);
    web.ns.vpa("web", "Initial");
    web.ns.recommend_each("web", &[("app", "250m", "300Mi"), ("absent", "1", "1Gi")]);
    web.gets(&[("app", "250m/500m", "300Mi"), ("proxy", "10m", "")]);
    web.ns.patch("deployments", "web", json!({"spec": {"replicas": 1}}));
    let pod = web.ns.wait_ready("web", 1).remove(0);
    assert_eq!((pod.request("app", "cpu"), pod.annotation("vpaObservedContainers")), (Some(250), Some("app, proxy")));
    assert_eq!(
        pod.annotation("vpaUpdates"),
        Some("Pod resources updated by web: container 0: cpu request, memory request, cpu limit; container 1: ")
    );

    web.ns.recommend("web", "1", "1Gi");
    web.gets(&[("app", "1/2", "1Gi")]);
    let patched = web.ns.patch("pods", pod.name(), json!({"metadata": {"annotations": {"team": "shop"}}}));
    assert_eq!((patched.annotation("team"), patched.request("app", "cpu")), (Some("shop"), Some(250)));
    let (_, webhook) = Cluster::shared_with_webhook();
    assert!(webhook.metric("vpa_admission_controller_admission_pods_total", &[("applied", "true")]) >= 3.0);
    let applied = [("status", "applied"), ("resource", "Pod")];
    assert!(webhook.metric("vpa_admission_controller_admission_latency_seconds_count", &applied) >= 3.0);
}

#[test]
fn limits_stay_equal_or_proportional_and_requests_only_leaves_them() {
    let web = Web::new("admit-limits", &[container("app", "100m/150m", "200Mi/200Mi"), container("bare", "", "")]);
    web.ns.vpa("web", "Initial");
    web.ns.recommend_each("web", &[("app", "120m", "400Mi"), ("bare", "50m", "64Mi")]);
    web.gets(&[("app", "120m/180m", "400Mi/400Mi"), ("bare", "50m", "64Mi")]);
    web.policies(json!([{"containerName": "*", "controlledValues": "RequestsOnly"}]));
    web.gets(&[("app", "120m/150m", "200Mi/200Mi"), ("bare", "50m", "64Mi")]);
}

#[test]
fn each_container_follows_its_policy() {
    let names = ["low", "high", "cpu-only", "off"];
    let web = Web::new("admit-policies", &names.map(|name| container(name, "100m", "100Mi")));
    web.policies(json!([
        {"containerName": "low", "minAllowed": {"cpu": "300m", "memory": "0.5Gi"}},
        {"containerName": "*", "maxAllowed": {"cpu": "200m", "memory": "150Mi"}},
        {"containerName": "cpu-only", "controlledResources": ["cpu"]},
        {"containerName": "off", "mode": "Off"},
    ]));
    web.ns.recommend_each("web", &names.map(|name| (name, "250m", "200Mi")));
    let pod = web.gets(&[
        ("low", "300m", "512Mi"),
        ("high", "200m", "150Mi"),
        ("cpu-only", "250m", "100Mi"),
        ("off", "100m", "100Mi"),
    ]);
    let updates = pod.annotation("vpaUpdates").unwrap();
    assert!(
        updates.contains("cpu capped to minAllowed") && updates.contains("memory capped to maxAllowed"),
        "{updates}"
    );
}

#[test]
fn a_native_sidecar_is_sized_and_an_init_container_is_not() {
    let mut web = Web::new("admit-sidecar", &[container("app", "100m", "")]);
    let sidecar = merge(container("proxy", "10m", ""), json!({"restartPolicy": "Always"}));
    web.pod["spec"]["initContainers"] = json!([container("migrate", "20m", ""), sidecar]);
    web.ns.vpa("web", "Initial");
    web.ns.recommend_each("web", &["app", "migrate", "proxy"].map(|name| (name, "250m", "200Mi")));
    web.gets(&[("app", "250m", "200Mi"), ("migrate", "20m", ""), ("proxy", "250m", "200Mi")]);
}

#[test]
fn a_container_limit_range_holds_at_both_ends() {
    let web = Web::new("admit-container-range", &[container("app", "100m/200m", "200Mi/400Mi")]);
    web.limit_range(
        json!({"type": "Container", "min": {"cpu": "75m", "memory": "150Mi"}, "max": {"cpu": "300m", "memory": "1Gi"}}),
    );
    web.ns.vpa("web", "Initial");
    web.ns.recommend("web", "2", "2Gi");
    web.gets(&[("app", "150m/300m", "512Mi/1Gi")]);
    web.ns.recommend("web", "10m", "10Mi");
    web.gets(&[("app", "75m/150m", "150Mi/300Mi")]);
}

#[test]
fn a_pod_limit_range_holds_at_both_ends_and_spares_containers_with_no_recommendation() {
    let web = Web::new("admit-pod-range", &["a", "b", "fixed"].map(|name| container(name, "100m/200m", "")));
    web.limit_range(json!({"type": "Pod", "min": {"cpu": "200m"}, "max": {"cpu": "1"}}));
    web.policies(json!([{"containerName": "*", "controlledResources": ["cpu"]}]));
    web.ns.recommend_each("web", &[("a", "3", "1Gi"), ("b", "1", "1Gi")]);
    web.gets(&[("a", "300m/600m", ""), ("b", "100m/200m", ""), ("fixed", "100m/200m", "")]);
    web.ns.recommend_each("web", &[("a", "10m", "1Gi"), ("b", "10m", "1Gi")]);
    web.gets(&[("a", "50m/100m", ""), ("b", "50m/100m", ""), ("fixed", "100m/200m", "")]);
}

#[test]
fn a_boost_by_factor_or_quantity_applies_also_under_off_but_not_to_a_container_that_is_off() {
    let names = ["app", "added", "off"];
    let web = Web::new("admit-boost", &names.map(|name| container(name, "100m/200m", "100Mi")));
    let spec = json!({
        "startupBoost": {"cpu": {"type": "Factor", "factor": 3}},
        "resourcePolicy": {"containerPolicies": [
            {"containerName": "added", "startupBoost": {"cpu": {"type": "Quantity", "quantity": "1"}}},
            {"containerName": "off", "mode": "Off"},
        ]},
    });
    web.vpa("Initial", spec.clone());
    web.ns.recommend_each("web", &names.map(|name| (name, "250m", "200Mi")));
    let pod =
        web.gets(&[("app", "750m/1500m", "200Mi"), ("added", "1250m/2500m", "200Mi"), ("off", "100m/200m", "100Mi")]);
    let before: Value = pod.annotation("vpaCpuStartupBoost/app").unwrap().parse().unwrap();
    assert_eq!((&before, pod.annotation("vpaCpuStartupBoost/off")), (&web.pod.container("app")["resources"], None));

    web.vpa("Off", spec);
    web.gets(&[("app", "300m/600m", "100Mi"), ("added", "1100m/2200m", "100Mi"), ("off", "100m/200m", "100Mi")]);
}

#[test]
fn a_bare_pod_is_sized_at_creation_unless_it_skips_the_webhook() {
    let mut web = Web::new("admit-bare", &[container("app", "100m", "")]);
    web.pod["metadata"] = json!({"name": "solo"});
    web.vpa("Initial", json!({"targetRef": {"apiVersion": "v1", "kind": "Pod", "name": "solo"}}));
    web.ns.recommend("web", "250m", "200Mi");
    web.gets(&[("app", "250m", "200Mi")]);
    web.pod["metadata"]["labels"] = json!({"podfit.io/skip-webhook": "true"});
    web.gets(&[("app", "100m", "")]);
}

#[test]
fn a_namespace_that_requires_a_vpa_refuses_a_pod_without_one_and_says_what_to_create() {
    let web = Web::new("admit-required", &[container("app", "100m", "")]);
    web.gets(&[("app", "100m", "")]);
    web.ns.patch("namespaces", &web.ns.name, json!({"metadata": {"labels": {"podfit.io/require-vpa": "true"}}}));
    let cure = "targetRef has kind Deployment and name web";
    let refusal = wait("a refusal", || web.ns.dry_run(&web.pod).err().filter(|error| error.message.contains(cure)));
    assert_eq!(refusal.code, 403);

    web.ns.vpa("web", "Off");
    web.gets(&[("app", "100m", "")]);
}

#[test]
fn a_vpa_gets_its_default_mode_or_is_refused_with_every_fault() {
    let ns = Namespace::with_webhook("admit-vpas");
    let with = |spec: Value| ns.dry_run(&merge(vpa("web", "Off"), json!({"spec": spec})));
    assert_eq!(with(json!({"updatePolicy": null})).unwrap()["spec"]["updatePolicy"], json!({"updateMode": "Recreate"}));

    let policy = |policy: Value| json!({"containerPolicies": [merge(json!({"containerName": "*"}), policy)]});
    let bounds = json!({"minAllowed": {"cpu": "2"}, "maxAllowed": {"cpu": 1}});
    for (spec, faults) in [
        (
            json!({"resourcePolicy": policy(bounds), "updatePolicy": {"minReplicas": 0}}),
            &["maxAllowed[cpu]", "minReplicas"][..],
        ),
        (json!({"resourcePolicy": policy(json!({"minAllowed": {"memory": "lots"}}))}), &["quantities must match"]),
        (json!({"updatePolicy": {"updateMode": false}}), &["write \"Off\" in quotes"]),
    ] {
        let error = with(spec).unwrap_err();
        assert!(error.code == 422 && faults.iter().all(|fault| error.message.contains(fault)), "{error:?}");
    }
    let tuned = json!({"metadata": {"annotations": {"podfit.io/target-cpu-percentile": "95"}}});
    assert!(ns.dry_run(&merge(vpa("web", "Off"), tuned)).unwrap_err().message.contains("write 95% as 0.95"));
}

#[test]
fn kubectl_shows_warnings_for_auto_a_misspelt_annotation_and_a_policy_outside_a_limit_range() {
    let web = Web::new("admit-warnings", &[container("app", "", "")]);
    web.limit_range(json!({"type": "Container", "max": {"memory": "1Gi"}}));
    let policies = json!([{"containerName": "*", "minAllowed": {"memory": "2Gi"}}]);
    let metadata = json!({"namespace": web.ns.name, "annotations": {"podfit.io/observe": "1d"}});
    let vpa = merge(
        vpa("web", "Auto"),
        json!({"metadata": metadata, "spec": {"resourcePolicy": {"containerPolicies": policies}}}),
    );
    let file = scratch_dir("vpa").join("vpa.json");
    std::fs::write(&file, vpa.to_string()).unwrap();
    let warnings = wait("a warning about the LimitRange", || {
        let mut kubectl = web.ns.cluster.command(tool("kubectl"));
        let output = kubectl.args(["create", "--dry-run=server", "-f"]).arg(&file).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).ok().filter(|warnings| warnings.contains("LimitRange"))
    });
    assert!(
        warnings.contains("Auto is deprecated") && warnings.contains("did you mean podfit.io/observe-for?"),
        "{warnings}"
    );
}
