//! Upstream's command lines start podfit's binaries. Each line here has every flag that upstream's component documents.

use std::net::TcpListener;

use testbed::*;

use crate::webhook::own_cluster;

/// The testbed adds `--kubeconfig` and `--address`.
const COMMON: &str = "--add-dir-header --alsologtostderr=false --alsologtostderrthreshold=INFO \
    --feature-gates=AllAlpha=false,AllBeta=true,CPUStartupBoost=true,InPlace=true,PerVPAConfig=True \
    --ignored-vpa-object-namespaces=kube-system,kube-public --kube-api-burst=100 --kube-api-qps=50 \
    --legacy-stderr-threshold-behavior=true --log-backtrace-at=:0 --log-dir= --log-file= --log-file-max-size=1800 \
    --logtostderr=True --one-output --profiling=false --skip_headers --skip-log-headers --stderrthreshold=info --v=4 \
    --vmodule=updater=2 --vpa-object-namespace=";

const ELECTION: &str = "--leader-elect=True --leader-elect-lease-duration=15s --leader-elect-renew-deadline=10s \
    --leader-elect-resource-lock=leases --leader-elect-resource-namespace=podfit --leader-elect-retry-period=2s";

const RECOMMENDER: &str = r#"--checkpoints-gc-interval=10m0s --checkpoints-timeout=1m0s --confidence-interval-cpu=24h0m0s
    --confidence-interval-memory=24h0m0s --container-name-label=name --container-namespace-label=namespace
    --container-pod-name-label=pod_name --container-recommendation-max-allowed-cpu=8
    --container-recommendation-max-allowed-memory=32Gi --cpu-histogram-decay-half-life=24h0m0s
    --cpu-integer-post-processor-enabled --external-metrics-cpu-metric= --external-metrics-memory-metric=
    --history-cpu-metric=container_cpu_usage_seconds_total --history-length=8d
    --history-memory-metric=container_memory_working_set_bytes --history-resolution=1h --humanize-memory=false
    --leader-elect-resource-name=vpa-recommender-lease --memory-aggregation-interval=24h0m0s
    --memory-aggregation-interval-count=8 --memory-histogram-decay-half-life=24h0m0s --memory-saver=true
    --metric-for-pod-labels=up{job="kubernetes-pods"} --min-checkpoints=10 --oom-bump-up-ratio=1.2
    --oom-min-bump-up-bytes=1.048576e+08 --password= --pod-label-prefix=pod_label_ --pod-name-label=kubernetes_pod_name
    --pod-namespace-label=kubernetes_namespace --pod-recommendation-min-cpu-millicores=25
    --pod-recommendation-min-memory-mb=250 --prometheus-bearer-token= --prometheus-bearer-token-file=
    --prometheus-cadvisor-job-name=kubernetes-cadvisor --prometheus-insecure=false --prometheus-query-timeout=5m
    --recommendation-lower-bound-cpu-percentile=0.5 --recommendation-lower-bound-memory-percentile=0.5
    --recommendation-margin-fraction=0.15 --recommendation-upper-bound-cpu-percentile=0.95
    --recommendation-upper-bound-memory-percentile=0.95 --recommender-interval=1m0s --recommender-name=default
    --round-cpu-millicores=1 --round-memory-bytes=1 --storage= --target-cpu-percentile=0.9 --target-memory-percentile=0.9
    --update-worker-count=10 --use-external-metrics=false --username="#;

const UPDATER: &str = "--admission-controller-status-lease-name=vpa-admission-controller \
    --admission-controller-status-lease-namespace= --admission-controller-status-lease-timeout=1m0s \
    --evict-after-oom-threshold=10m0s --eviction-rate-burst=1 --eviction-rate-limit -1 --eviction-tolerance=0.5 \
    --in-place-skip-disruption-budget --in-recommendation-bounds-eviction-lifetime-threshold=12h0m0s \
    --leader-elect-resource-name=vpa-updater --min-replicas=2 --pod-update-threshold=0.1 --updater-interval=1m0s \
    --use-admission-controller-status=true";

/// The testbed adds `--port`, `--register-by-url`, `--webhook-address` and `--webhook-port`.
const WEBHOOK: &str = r#"--max-allowed-cpu-boost=4 --min-tls-version=tls1_2 --register-webhook=true --reload-cert
    --status-lease-name=vpa-admission-controller --status-lease-namespace= --status-lease-update-interval=10s
    --tls-ciphers=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256:TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA
    --webhook-failure-policy-fail=false --webhook-labels="team:platform,tier:1" --webhook-service=vpa-webhook
    --webhook-timeout-seconds=30"#;

#[test]
fn every_upstream_flag_is_accepted_and_those_that_mean_nothing_are_logged_once_and_hidden() {
    let cluster = own_cluster();
    let prometheus = TcpListener::bind("127.0.0.1:0").unwrap();
    let prometheus = format!("--prometheus-address=http://{}", prometheus.local_addr().unwrap());
    let Identity { certificate, key } = cluster.authority().issue("webhook", &["127.0.0.1"]);
    let files = [
        ("client-ca-file", &cluster.authority().certificate),
        ("tls-cert-file", &certificate),
        ("tls-private-key", &key),
    ];
    let files = files.map(|(flag, path)| format!("--{flag}={}", path.display()));

    for (component, lines, paths, ignored) in [
        ("recommender", [COMMON, ELECTION, RECOMMENDER], &[prometheus][..], "--min-checkpoints"),
        ("updater", [COMMON, ELECTION, UPDATER], &[], "--stderrthreshold"),
        ("webhook", [COMMON, "", WEBHOOK], &files, "--reload-cert"),
    ] {
        let words = lines.iter().flat_map(|line| line.split_whitespace()).chain(paths.iter().map(String::as_str));
        let mut process = cluster.start_component(component, &words.collect::<Vec<_>>());
        let log = process.log();
        assert_eq!(log.matches(&format!("{ignored} means nothing")).count(), 1, "{log}");
        assert!(process.terminate().success());
        let help = run(std::process::Command::new(binary(&format!("podfit-{component}"))).arg("--help"));
        assert!(help.contains("--kubeconfig") && !help.contains(ignored), "{help}");
    }
}
