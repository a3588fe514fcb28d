//! ScaledObjects on one Redis and one RabbitMQ, and a tenth as many on an `external-push` scaler.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use jiff::Timestamp;
use testbed::protobuf::{double, field, fields, integer, text};
use testbed::*;
use tokio::sync::watch as latest;

use crate::Figures;
use crate::load::{cluster_without_pods, create_scaled_object, wait_scaled_objects};
use crate::meter::{p99, peak_memory, watch};

const POLLING_INTERVAL: u32 = 5;
/// Between two messages.
const PAUSE: Duration = Duration::from_millis(170);

pub fn measure(objects: usize, minutes: u32, figures: &mut Figures) {
    eprintln!("Measuring podfit-hpa with {objects} queues");
    let (ns, port, rabbit) = (cluster_without_pods(), free_port(), RabbitMq::start(""));
    let mut redis = Command::new(tool("redis-server"));
    redis.current_dir(scratch_dir("redis")).args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
    let _redis = start_server(&mut redis, port);
    let redis_cli =
        |line: &str| run(Command::new(tool("redis-cli")).arg("-p").arg(port.to_string()).args(line.split(' ')));
    let (each, woken) = (objects / 2, objects / 10);
    run(&mut rabbit.client(&format!("for n in range({each}): it.queue_declare(f'queue-{{n}}', durable=True)")));
    let (active, actives) = latest::channel(0);
    let scaler = push_scaler(actives);
    for n in 0..each {
        let list = json!({"address": format!("127.0.0.1:{port}"), "listName": format!("list-{n}")});
        let host = format!("amqp://guest:guest@127.0.0.1:{}/", rabbit.amqp);
        let queue = json!({"host": host, "queueName": format!("queue-{n}"), "mode": "QueueLength", "value": "5"});
        for (name, kind, metadata) in [("list", "redis", list), ("queue", "rabbitmq", queue)] {
            let trigger = json!({"type": kind, "metadata": metadata});
            create_scaled_object(&ns, &format!("{name}-{n}"), trigger, POLLING_INTERVAL);
        }
    }
    for n in 0..woken {
        let trigger = json!({"type": "external-push", "metadata": {"scalerAddress": scaler}});
        create_scaled_object(&ns, &format!("push-{n}"), trigger, 300);
    }
    let worker = ns.start("hpa", &["--scaled-object-mode=direct"]);
    wait_scaled_objects(&ns, "every trigger to be read", |object| object.is("Trigger0"));

    // The worker reads a list with one command that gives its length.
    let reads = || {
        let stats = redis_cli("info commandstats");
        let calls = stats.lines().filter_map(|line| line.split_once(":calls=")?.1.split(',').next()?.parse().ok());
        calls.max().map_or(0.0, |most: u32| f64::from(most))
    };
    let (start, before) = (Instant::now(), reads());
    let window = watch(&ns.cluster, &[&worker], minutes);
    let period = start.elapsed().as_secs_f64() * each as f64 / (reads() - before);
    figures.record(&format!("Triggers: seconds between reads of a list, where {POLLING_INTERVAL} are asked"), period);
    figures.record("Triggers: CPU-seconds a minute", window.cpu[0]);
    figures.record("Triggers: connections to Redis", connections(port));
    figures.record("Triggers: connections to RabbitMQ", connections(rabbit.amqp));

    let each_in_turn = |send: &dyn Fn(usize)| {
        let send = |n| {
            sleep(PAUSE);
            let sent = Timestamp::now();
            send(n);
            sent
        };
        (0..woken).map(send).collect::<Vec<_>>()
    };
    let pushes = each_in_turn(&|n| active.send_modify(|count| *count = n + 1));
    let lists = each_in_turn(&|n| drop(redis_cli(&format!("rpush list-{n} message"))));
    let publish = format!(
        "for n in range({woken}):\n time.sleep({})\n print(time.time_ns())\n it.basic_publish('', f'queue-{{n}}', 'x')",
        PAUSE.as_secs_f64()
    );
    let time = |line: &str| Timestamp::from_nanosecond(line.parse().ok()?).ok();
    let queues = run(&mut rabbit.client(&publish)).lines().filter_map(time).collect();
    for (name, sent) in [("push", pushes), ("list", lists), ("queue", queues)] {
        figures.record(
            &format!("Triggers: {name}, seconds from a message to the write, p99"),
            p99(delays(&ns, name, &sent)),
        );
    }
    figures.record("Triggers: peak memory, MiB", peak_memory(&worker));
}

/// The seconds from each time to the first rescale of the workload with that number.
fn delays(ns: &Namespace, name: &str, sent: &[Timestamp]) -> Vec<f64> {
    wait("every workload to wake", || {
        let writes: Vec<_> =
            ns.calls().into_iter().filter(|it| it.resource.ends_with("/scale") && it.wrote()).collect();
        let delay = |(n, sent): (usize, &Timestamp)| {
            Some(writes.iter().find(|call| call.name == format!("{name}-{n}"))?.at.duration_since(*sent).as_secs_f64())
        };
        sent.iter().enumerate().map(delay).collect::<Option<Vec<_>>>()
    })
}

/// A scaler for which the objects with a number below `active` have work.
fn push_scaler(active: latest::Receiver<usize>) -> String {
    let number = |reference: &[u8]| text(reference, 1).trim_start_matches("push-").parse::<usize>().expect("a number");
    let mut changes = active.clone();
    let push = async move |request: Bytes| {
        let own = number(&request[5..]);
        let message = async move {
            drop(changes.wait_for(|active| own < *active).await);
            integer(1, 1)
        };
        grpc::reply(futures::StreamExt::chain(futures::stream::once(message), futures::stream::pending()), 0)
    };
    let polls = grpc::unary(move |method, request| {
        let has_work = |reference: &[u8]| u8::from(number(reference) < *active.borrow());
        Ok(match method {
            "IsActive" => integer(1, has_work(request).into()),
            "GetMetricSpec" => field(1, [field(1, "open"), integer(2, 10)].concat()),
            _ => field(1, [field(1, "open"), double(3, has_work(&fields(request, 1).concat()).into())].concat()),
        })
    });
    serve(polls.route("/externalscaler.ExternalScaler/StreamIsActive", axum::routing::post(push)))
}

/// How many connections to a loopback port are open.
fn connections(port: u16) -> f64 {
    const ESTABLISHED: &str = "01";
    let table = std::fs::read_to_string("/proc/net/tcp").expect("the table of sockets");
    let remote = format!("0100007F:{port:04X}");
    table.lines().filter(|line| line.split_whitespace().skip(2).take(2).eq([&remote, ESTABLISHED])).count() as f64
}
