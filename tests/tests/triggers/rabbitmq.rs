use super::*;

struct Broker {
    node: RabbitMq,
    amqps: u16,
    https: u16,
}

impl Broker {
    fn start() -> Self {
        let (amqps, https) = (free_port(), free_port());
        let (certificate, key) = (TLS.server.certificate.display(), TLS.server.key.display());
        let settings = format!(
            "listeners.ssl.1 = 127.0.0.1:{amqps}\nssl_options.verify = verify_none\n\
             ssl_options.certfile = {certificate}\nssl_options.keyfile = {key}\nmanagement.ssl.ip = 127.0.0.1\n\
             management.ssl.port = {https}\nmanagement.ssl.certfile = {certificate}\nmanagement.ssl.keyfile = {key}\n\
             collect_statistics_interval = 500\n"
        );
        let broker = Self { node: RabbitMq::start(&settings), amqps, https };
        for user in ["scaler-a", "scaler-b"] {
            broker.manage("PUT", &format!("users/{user}"), json!({"password": PASSWORD, "tags": "monitoring"}));
            broker.manage(
                "PUT",
                &format!("permissions/%2F/{user}"),
                json!({"configure": ".*", "write": ".*", "read": ".*"}),
            );
        }
        broker
    }

    fn manage(&self, method: &str, path: &str, body: Value) -> Value {
        let lines = format!(
            "import sys, urllib.request as http\n\
             headers = {{'Authorization': 'Basic Z3Vlc3Q6Z3Vlc3Q=', 'Content-Type': 'application/json'}}\n\
             request = http.Request('http://127.0.0.1:{}/api/{path}', sys.argv[1].encode(), headers, method='{method}')\n\
             print(http.urlopen(request).read().decode())",
            self.node.http
        );
        serde_json::from_str(&run(python(&lines).arg(body.to_string()))).unwrap_or_default()
    }

    fn publish(&self, queue: &str, count: usize) {
        let publish = format!("it.basic_publish('', '{queue}', 'x', pika.BasicProperties(delivery_mode=2))");
        run(&mut self
            .node
            .client(&format!("it.queue_declare('{queue}', durable=True)\nfor _ in range({count}): {publish}")));
    }

    /// The user of each open connection, apart from the test's own.
    fn connections(&self) -> Vec<String> {
        let all = self.manage("GET", "connections", Value::Null);
        all.items().iter().map(|it| it["user"].text().to_owned()).filter(|user| user != "guest").collect()
    }

    fn restart(&mut self) {
        self.node.server.respawn();
        wait_port(&mut self.node.server, self.node.amqp);
    }
}

#[test]
fn both_protocols_share_their_connections_and_recover_from_a_restart() {
    let mut broker = Broker::start();
    let [amqps, https] = [("amqps", broker.amqps), ("https", broker.https)]
        .map(|(scheme, port)| format!("{scheme}://scaler-a:{ESCAPED_PASSWORD}@localhost:{port}/"));
    let queue = |name: &str| json!({"queueName": name, "mode": "QueueLength", "value": "2"});
    let probe =
        |host: &str, metadata| Probe::new("rabbitmq", metadata, &[("host", host), ("tls", "enable"), ("ca", &TLS.pem)]);

    // Three messages are delivered and not acknowledged.
    broker.publish("render", 3);
    let consumer = Process::start(broker.node.client("for _ in range(3): it.basic_get('render')\ntime.sleep(600)"));
    probe(&amqps, queue("render")).wait(0.0);
    probe(&https, queue("render")).wait(3.0);
    probe(&https, merge(queue("render"), json!({"excludeUnacknowledged": "true"}))).wait(0.0);
    drop(consumer);

    broker.publish("mail", 6);
    let mut probes: Vec<_> = (0..39).map(|_| probe(&amqps, queue("mail"))).collect();
    probes.push(probe(&amqps, queue("missing")));
    for _ in 0..100 {
        assert!(probes[..39].iter().all(|probe| probe.read() == Ok(6.0)));
        probes[39].fails_with("missing");
    }
    wait_eq("the connections", ["scaler-a"], || broker.connections());
    assert!(broker.manage("GET", "channels", Value::Null).items().len() <= 2);
    drop(probes);
    wait_eq("the connections", [""; 0], || broker.connections());

    broker.publish("work", 0);
    let host = format!("amqps://localhost:{}/", broker.amqps);
    let login =
        |user| [("host", &*host), ("username", user), ("password", PASSWORD), ("tls", "enable"), ("ca", &*TLS.pem)];
    let workload = Workload::new("rabbitmq", queue("work"), &login("scaler-a"));
    workload.set_secret(&login("scaler-b"));
    wait_eq("the connections", ["scaler-b"], || broker.connections());
    let (stop, purge) = (|it: &mut Broker| assert!(it.node.server.terminate().success()), "it.queue_purge('work')");
    workload.goes_up_and_down(
        &mut broker,
        [&|it| it.publish("work", 6), &stop, &Broker::restart, &|it| drop(run(&mut it.node.client(purge)))],
    );

    // Without statistics, the broker answers 200 and leaves the count out.
    let config = broker.node.config.clone();
    let without = "management.disable_stats = true\nmanagement_agent.disable_metrics_collector = true\n";
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + without).unwrap();
    broker.restart();
    probe(&https, queue("mail")).fails_with("messages");
}
