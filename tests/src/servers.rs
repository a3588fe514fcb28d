//! Servers that triggers read, on loopback ports.

use std::path::PathBuf;
use std::process::Command;

use crate::{Process, free_port, scratch_dir, tool};

/// Starts a server, and waits until it listens on `port`.
pub fn start_server(command: &mut Command, port: u16) -> Process {
    let mut server = Process::start(std::mem::replace(command, Command::new("")));
    wait_port(&mut server, port);
    server
}

pub fn wait_port(server: &mut Process, port: u16) {
    server.wait_until("the server's port", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// Runs a few lines with an independent client library, and gives them no way to real credentials.
pub fn python(lines: &str) -> Command {
    let mut command = Command::new(tool("python"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").args(["-c", lines]);
    command
}

/// A broker with its management plugin.
pub struct RabbitMq {
    pub server: Process,
    pub amqp: u16,
    pub http: u16,
    /// The file `rabbitmq.conf`.
    pub config: PathBuf,
    _port_mapper: Process,
}

impl RabbitMq {
    /// `settings` are further lines of its configuration.
    pub fn start(settings: &str) -> Self {
        let (directory, [mapper, peers, amqp, http]) = (scratch_dir("rabbitmq"), [(); 4].map(|()| free_port()));
        let listeners = format!(
            "listeners.tcp.1 = 127.0.0.1:{amqp}\ndistribution.listener.interface = 127.0.0.1\n\
             management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {http}\n"
        );
        let config = directory.join("rabbitmq.conf");
        std::fs::write(&config, listeners + settings).expect("a writable folder");
        std::fs::write(directory.join("plugins"), "[rabbitmq_management].").expect("a writable folder");
        let bin = tool("rabbitmq-server").with_file_name("");
        let mut epmd = Command::new(bin.join("epmd"));
        let _port_mapper = start_server(epmd.args(["-address", "127.0.0.1", "-port", &mapper.to_string()]), mapper);
        let mut command = Command::new(bin.join("../lib/rabbitmq/sbin/rabbitmq-server"));
        command.current_dir(&directory).env("PATH", format!("{}:/usr/bin:/bin", bin.display())).env("HOME", &directory);
        for (name, file) in [
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("CONFIG_FILE", "rabbitmq.conf"),
            ("ENABLED_PLUGINS_FILE", "plugins"),
        ] {
            command.env(format!("RABBITMQ_{name}"), directory.join(file));
        }
        command.env("ERL_EPMD_PORT", mapper.to_string()).env("RABBITMQ_DIST_PORT", peers.to_string());
        // With this the script becomes the broker, so that a signal reaches it.
        command.env("RABBITMQ_NODENAME", "test@localhost").env("RUNNING_UNDER_SYSTEMD", "true");
        command.env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-start_epmd false +sbwt none");
        Self { server: start_server(&mut command, amqp), amqp, http, config, _port_mapper }
    }

    /// Lines of Python that have a channel `it`.
    pub fn client(&self, lines: &str) -> Command {
        let connect = format!("pika.BlockingConnection(pika.ConnectionParameters('127.0.0.1', {}))", self.amqp);
        python(&format!("import pika, time\nit = {connect}.channel()\nit.confirm_delivery()\n{lines}"))
    }
}
