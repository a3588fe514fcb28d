use std::io::{BufRead, BufReader, Write};

use super::*;

#[test]
fn jetstream_gives_a_consumers_pending_messages() {
    let (port, monitor, directory) = (free_port(), free_port(), scratch_dir("nats"));
    let mut command = Command::new(tool("nats-server"));
    command.args(["-a", "127.0.0.1", "-p", &port.to_string(), "-m", &monitor.to_string(), "-js", "-sd"]).arg(directory);
    let _server = start_server(&mut command, port);
    let mut client = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut replies = BufReader::new(client.try_clone().unwrap()).lines();
    write!(client, "CONNECT {{\"verbose\":false}}\r\nSUB reply 1\r\n").unwrap();
    let mut ask = |subject: &str, body: Value| {
        write!(client, "PUB {subject} reply {}\r\n{body}\r\n", body.to_string().len()).unwrap();
        assert!(!replies.find(|line| line.as_ref().unwrap().starts_with('{')).unwrap().unwrap().contains("error"));
    };
    ask("$JS.API.STREAM.CREATE.orders", json!({"name": "orders", "subjects": ["orders"]}));
    let consumer = json!({"stream_name": "orders", "config": {"durable_name": "packer", "ack_policy": "explicit"}});
    ask("$JS.API.CONSUMER.DURABLE.CREATE.orders.packer", consumer);
    (0..7).for_each(|order| ask("orders", order.into()));

    let place =
        json!({"natsServerMonitoringEndpoint": format!("127.0.0.1:{monitor}"), "account": "$G", "consumer": "packer"});
    let probe = |stream| Probe::new("nats-jetstream", merge(place.clone(), json!({"stream": stream})), &[]);
    probe("orders").wait(7.0);
    probe("ordres").fails_with("ordres");
}

#[test]
fn temporal_gives_a_task_queues_backlog() {
    let (port, home) = (free_port(), scratch_dir("temporal"));
    let temporal = |line: &str| {
        let mut command = Command::new(tool("temporal"));
        command.env_clear().env("HOME", &home).env("USER", "test").args(line.split(' '));
        command
    };
    let flags = format!("--ip 127.0.0.1 --port {port} --metrics-port {} --http-port {}", free_port(), free_port());
    let _server = start_server(&mut temporal(&format!("server start-dev --headless {flags}")), port);
    let start = format!("workflow start --address 127.0.0.1:{port} --task-queue mail --type Send");
    for _ in 0..3 {
        wait("a workflow to start", || temporal(&start).output().unwrap().status.success());
    }
    let metadata = json!({"endpoint": format!("127.0.0.1:{port}"), "namespace": "default", "taskQueue": "mail"});
    Probe::new("temporal", metadata, &[]).wait(3.0);
}
