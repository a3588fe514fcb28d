//! podfit's processes are killed, starved by their clients, or given a wrong clock.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::https;

/// Kills a component and starts it again, after it has run for a random time up to `longest`.
fn kill_at_random(component: &mut Component, random: &mut StdRng, longest: Duration) {
    sleep(longest.mul_f64(random.random()));
    assert_eq!(component.exit_status(), None, "it ended by itself");
    component.respawn();
}

#[test]
fn a_hundred_sigkills_of_the_recommender_lose_no_history() {
    let ns = Namespace::new("killed-recommender");
    let mut recommender = ns.start("recommender", &["--recommender-interval=50ms"]);
    leave_a_peak_behind(&ns, "Off");
    recommender.wait_passes(1);

    let mut random = StdRng::seed_from_u64(1);
    for kill in 0..100 {
        // Half of the kills hit it as it starts, and half in its passes, however slow this machine is.
        if kill % 2 == 0 {
            recommender.wait_ready();
        }
        kill_at_random(&mut recommender, &mut random, Duration::from_millis(150));
        assert_eq!(memory_target(&ns), Some(PEAK_TARGET), "after kill {kill}");
    }

    // Without its checkpoints, only the store can know the peak.
    recommender.kill();
    ns.delete("vpacheckpoint", "");
    recommender.restart();
    assert_peak_is_remembered(&ns);
    assert!(!recommender.log().contains("corrupt"));
}

#[test]
fn sigkills_of_the_updater_neither_repeat_an_eviction_nor_overdraw_the_budget() {
    let ns = Namespace::with_webhook("killed-updater");
    let old = ns.deploy("web", 4, "100m", "200Mi");
    ns.script("web").ready(false);
    // Only the replacements are to be slow to start.
    for pod in &old {
        ns.script(pod.name()).ready(true);
    }
    ns.wait_ready("web", 4);
    ns.vpa("web", "Recreate");
    ns.recommend("web", "600m", "200Mi");

    let mut updater = ns.start("updater", &["--updater-interval=100ms"]);
    let mut random = StdRng::seed_from_u64(2);
    // A kill between storing a wave and evicting costs a minute, so the kills must end.
    let mut kills = 0..40;
    wait_up_to(seconds(400), "every pod to be replaced", || {
        for _ in kills.by_ref().take(4) {
            kill_at_random(&mut updater, &mut random, Duration::from_millis(300));
            let ready = ns.pods("web").iter().filter(|pod| pod.is("Ready")).count();
            assert!(ready >= 2, "only {ready} of 4 pods are Ready");
        }
        updater.wait_ready();
        updater.wait_passes(1);
        let pods = ns.pods("web");
        for pod in &pods {
            ns.script(pod.name()).ready(true);
        }
        pods.len() == 4 && pods.iter().all(|pod| pod.request("app", "cpu") == Some(600))
    });
    // The audit log may lack an eviction whose caller was killed during the call.
    let mut not_yet_evicted: BTreeSet<_> = old.iter().map(Value::name).collect();
    for name in ns.evictions() {
        assert!(not_yet_evicted.remove(name.as_str()), "{name} is a replacement, or was evicted twice");
    }
}

#[test]
fn sigkills_of_the_webhook_fail_no_pod_creation() {
    let cluster = Cluster::start(Options { controllers: "deployment,replicaset", ..Options::default() });
    let mut webhook = cluster.start_webhook(&[]);
    let ns = cluster.namespace("killed-webhook");
    let pod = sibling(&ns.deploy("web", 1, "100m", "200Mi")[0]);
    ns.vpa("web", "Initial");
    ns.recommend("web", "600m", "200Mi");
    let admitted_cpu = || ns.dry_run(&pod).unwrap().request("app", "cpu").unwrap();
    let trusted =
        || ns.get("mutatingwebhookconfigurations", "vpa-webhook-config")["webhooks"][0]["clientConfig"].clone();
    let before = trusted();

    let mut random = StdRng::seed_from_u64(3);
    std::thread::scope(|scope| {
        let killer = scope.spawn(|| (0..20).for_each(|_| kill_at_random(&mut webhook, &mut random, seconds(1) / 3)));
        while !killer.is_finished() {
            assert!([100, 600].contains(&admitted_cpu()));
            sleep(Duration::from_millis(20));
        }
    });
    wait_eq("the admitted request", 600, admitted_cpu);
    assert_eq!(trusted(), before);
}

#[test]
fn slow_and_half_open_clients_do_not_hold_up_the_webhook() {
    let (cluster, webhook) = Cluster::shared_with_webhook();
    let ns = cluster.namespace("slow-clients");
    let pod = sibling(&ns.deploy("web", 1, "100m", "200Mi")[0]);
    ns.vpa("web", "Initial");
    ns.recommend("web", "600m", "200Mi");
    let is_sized = || ns.dry_run(&pod).unwrap().request("app", "cpu") == Some(600);
    wait("the webhook to know the VPA", is_sized);

    let trusted = https::trusted(&ns);
    let plain = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{}", webhook.flag("port"))).unwrap();
        stream.set_read_timeout(Some(seconds(120))).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let mut clients: Vec<Box<dyn Read>> = Vec::new();
    for _ in 0..25 {
        let [mut half_a_head, mut half_a_body] = [(); 2].map(|()| https::connect(webhook, &trusted).unwrap());
        half_a_head.write_all(b"POST / HT").unwrap();
        https::post(&mut half_a_body, 999, "{");
        clients.push(Box::new(plain(b"")));
        clients.push(Box::new(plain(b"\x16\x03\x01\x02\x00 the start of a handshake")));
        clients.push(Box::new(half_a_head));
        clients.push(Box::new(half_a_body));
    }

    assert!((0..20).all(|_| is_sized()));
    for (index, mut client) in clients.into_iter().enumerate() {
        let error = client.read_to_end(&mut Vec::new()).err().map(|error| error.kind());
        assert_ne!(error, Some(std::io::ErrorKind::WouldBlock), "client {index} was never dropped");
    }
}

#[test]
#[ignore = "needs libfaketime: `make test-node`"]
fn a_clock_that_steps_back_loses_nothing_and_stalls_nothing() {
    let ns = Namespace::new("clock");
    let offset = scratch_dir("clock").join("offset");
    std::fs::write(&offset, "+0").unwrap();
    let library = format!("LD_PRELOAD={}", std::env::var("LIBFAKETIME").unwrap());
    let file = format!("FAKETIME_TIMESTAMP_FILE={}", offset.display());
    let wrapper = ["env", &library, &file, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"];
    let start = |name, flag| ns.cluster.spawn_component_under(&wrapper, name, &[&ns.scope(), "--leader-elect", flag]);
    let mut recommender = start("recommender", "--v=4");
    let updater = start("updater", "--use-admission-controller-status=false");
    leave_a_peak_behind(&ns, "InPlaceOrRecreate");

    std::fs::write(&offset, "-3h").unwrap();
    wait("the recommender to see the step", || {
        let renewed = ns.within("podfit").get("lease", "vpa-recommender-lease")["spec"]["renewTime"].clone();
        renewed.text().parse::<jiff::Timestamp>().unwrap() < jiff::Timestamp::now() - seconds(3600)
    });
    assert_peak_is_remembered(&ns);
    assert!(recommender.terminate().success());
    recommender.restart();
    assert_peak_is_remembered(&ns);
    updater.wait_passes(2);
    assert_pods_untouched(&ns);

    ns.script("web").usage("500m", "2Gi");
    wait("the target to follow usage", || memory_target(&ns) > Some(2 * GI));
    ns.script("web").oom_kill();
    ns.wait_pods("web", 2, "given more memory", |pod| pod.request("app", "memory") > Some(2 * GI));
}
