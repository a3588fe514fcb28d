use super::*;

struct Redis {
    server: Process,
    port: u16,
}

impl Redis {
    /// With TLS alone, and a password.
    fn start(is_sentinel: bool, settings: &str) -> Self {
        let (port, directory) = (free_port(), scratch_dir("redis"));
        let (certificate, key, ca) =
            (TLS.server.certificate.display(), TLS.server.key.display(), TLS.authority.display());
        let config = format!(
            "bind 127.0.0.1\nport 0\ntls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {ca}\n\
             tls-auth-clients no\ntls-replication yes\ntls-cluster yes\nrequirepass {PASSWORD:?}\n{settings}\n"
        );
        std::fs::write(directory.join("redis.conf"), config).unwrap();
        let mut command = Command::new(tool("redis-server"));
        command.current_dir(directory).arg("redis.conf").args(is_sentinel.then_some("--sentinel"));
        Self { server: start_server(&mut command, port), port }
    }

    fn address(&self) -> String {
        format!("localhost:{}", self.port)
    }

    fn cli(&self, line: &str) -> String {
        let mut command = Command::new(tool("redis-cli"));
        command.env("REDISCLI_AUTH", PASSWORD).args(["--tls", "--insecure", "-c", "-p", &self.port.to_string()]);
        run(command.args(line.split_whitespace()))
    }

    /// A list of 60, and a stream of 5 of which the group has read 2.
    fn fill(&self) {
        self.cli(&format!("rpush thumbs {}", "x ".repeat(60)));
        self.cli("xgroup create events workers 0 mkstream");
        (0..5).for_each(|_| drop(self.cli("xadd events * a b")));
        self.cli("xreadgroup group workers one count 2 streams events >");
    }
}

fn login() -> [(&'static str, &'static str); 3] {
    [("password", PASSWORD), ("tls", "enable"), ("ca", &TLS.pem)]
}

/// Reads what [`Redis::fill`] wrote, in each way. Returns the trigger on the list.
fn read_all(kind: &str, place: &Value, login: &[(&str, &str)]) -> Probe {
    let streams = [
        (json!({"streamLength": "1"}), 5.0),
        (json!({"consumerGroup": "workers", "pendingEntriesCount": "1"}), 2.0),
        (json!({"consumerGroup": "workers", "lagCount": "1", "activationLagCount": "0"}), 3.0),
    ];
    for (mode, value) in streams {
        Probe::new(&format!("{kind}-streams"), merge(merge(mode, json!({"stream": "events"})), place.clone()), login)
            .wait(value);
    }
    let list = Probe::new(kind, merge(json!({"listName": "thumbs"}), place.clone()), login);
    list.wait(60.0);
    list
}

#[test]
fn one_server_scales_a_workload_through_a_restart() {
    let mut redis = Redis::start(false, "appendonly yes\nappendfsync always");
    let place = json!({"address": redis.address()});
    redis.fill();
    read_all("redis", &place, &login());
    let list = merge(place, json!({"listName": "mail", "listLength": "2"}));
    Probe::new("redis", list.clone(), &[&login()[1..], &[("password", "k@y-wrong")]].concat()).fails_with("");

    let start = |redis: &mut Redis| {
        redis.server.respawn();
        wait_port(&mut redis.server, redis.port);
    };
    Workload::new("redis", list, &login()).goes_up_and_down(
        &mut redis,
        [&|it| drop(it.cli("rpush mail a b c d e f")), &|it| it.server.kill(), &start, &|it| drop(it.cli("del mail"))],
    );
}

#[test]
fn a_cluster_is_read_from_whichever_node_has_the_key() {
    let nodes = [(); 3].map(|()| Redis::start(false, &format!("cluster-enabled yes\ncluster-port {}", free_port())));
    let all = nodes.each_ref().map(|node| format!("127.0.0.1:{}", node.port)).join(" ");
    nodes[0].cli(&format!("--cluster create {all} --cluster-yes"));
    wait("the cluster", || nodes.iter().all(|node| node.cli("cluster info").contains("cluster_state:ok")));
    nodes[0].fill();
    for node in &nodes {
        read_all("redis-cluster", &json!({"addresses": node.address()}), &login());
    }
}

#[test]
fn sentinels_lead_to_the_new_master_and_no_read_gives_zero_meanwhile() {
    let mut master = Redis::start(false, &format!("masterauth {PASSWORD:?}\nrepl-diskless-sync-delay 0"));
    master.fill();
    let replica = Redis::start(false, &format!("replicaof 127.0.0.1 {}\nmasterauth {PASSWORD:?}", master.port));
    wait("the replica's copy", || replica.cli("llen thumbs").trim() == "60");
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {PASSWORD:?}\n\
         sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000",
        master.port
    );
    let sentinel = Redis::start(true, &watch);
    wait("the sentinel to know the replica", || {
        sentinel.cli("sentinel replicas main").contains("master-link-status\nok")
    });

    let place =
        json!({"addresses": format!("localhost:{}, {}", free_port(), sentinel.address()), "sentinelMaster": "main"});
    let list = read_all("redis-sentinel", &place, &[&login()[..], &[("sentinelPassword", PASSWORD)]].concat());
    master.server.kill();
    list.fails_with("");
    assert_eq!(wait("a read from the new master", || list.read().ok()), 60.0);
}
