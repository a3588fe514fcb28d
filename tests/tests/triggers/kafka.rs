//! librdkafka's mock cluster speaks the real protocol. A proxy of the test's own adds TLS and SASL PLAIN.

use super::*;

struct Kafka {
    _process: Process,
    control: u16,
}

impl Kafka {
    fn start() -> Self {
        let (control, mut command) = (free_port(), Command::new(tool("python")));
        command.arg(repository().join("tests/tests/triggers/kafka_cluster.py")).arg(control.to_string());
        command.arg(&TLS.server.certificate).arg(&TLS.server.key).arg(PASSWORD);
        Self { _process: start_server(&mut command, control), control }
    }

    /// Runs commands, separated by spaces.
    fn run(&self, commands: &str) {
        for command in commands.split(' ') {
            assert_eq!(http_get(self.control, &format!("/{command}")).unwrap().0, 200);
        }
    }

    fn metadata(&self, topic: &str, rest: Value) -> Value {
        let servers = http_get(self.control, "/").unwrap().1;
        merge(
            json!({"bootstrapServers": servers, "consumerGroup": "workers", "topic": topic, "lagThreshold": "10"}),
            rest,
        )
    }
}

fn login() -> [(&'static str, &'static str); 5] {
    [("sasl", "plaintext"), ("username", "scaler"), ("password", PASSWORD), ("tls", "enable"), ("ca", &TLS.pem)]
}

#[test]
fn a_lag_is_read_whole_or_not_at_all() {
    let kafka = Kafka::start();
    kafka.run(
        "topic/invoices/4 produce/invoices/0/30 produce/invoices/1/30 produce/invoices/2/30 produce/invoices/3/30",
    );
    let probe = |kind, rest| Probe::new(kind, kafka.metadata("invoices", rest), &login());
    probe("kafka", json!({})).wait(4.0);
    probe("apache-kafka", json!({"offsetResetPolicy": "earliest"})).wait(40.0);
    let wrong = [&login()[..2], &login()[3..], &[("password", "k@y-wrong")]].concat();
    Probe::new("kafka", kafka.metadata("invoices", json!({})), &wrong).fails_with("");

    kafka.run("commit/workers/invoices/0/25 commit/workers/invoices/1/25 commit/workers/invoices/2/25 commit/workers/invoices/3/25");
    let lag = probe("kafka", json!({}));
    assert_eq!(lag.read(), Ok(20.0));
    kafka.run("leader/invoices/2/-1 coordinator/workers/2");
    lag.fails_with("");
    kafka.run("down/1 leader/invoices/0/2 leader/invoices/1/2 leader/invoices/2/3 leader/invoices/3/3");
    assert_eq!(wait("a read", || lag.read().ok()), 20.0);
}

#[test]
fn a_consumer_group_scales_a_workload_through_a_restart() {
    let mut kafka = Kafka::start();
    kafka.run("topic/parcels/3");
    let metadata = kafka.metadata("parcels", json!({"offsetResetPolicy": "earliest"}));
    let steps = ["produce/parcels/0/90", "down/1 down/2 down/3", "up/1 up/2 up/3", "commit/workers/parcels/0/90"];
    let [fill, stop, start, empty] = steps.map(|commands| move |kafka: &mut Kafka| kafka.run(commands));
    Workload::new("kafka", metadata, &login()).goes_up_and_down(&mut kafka, [&fill, &stop, &start, &empty]);
}
