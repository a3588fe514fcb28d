use super::*;

/// These servers refuse to run as root, so they run in a user namespace in which they are not.
fn as_user(program: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-user=65534", "--map-group=65534"]).arg(tool(program));
    command
}

struct Postgres {
    server: Process,
    port: u16,
}

impl Postgres {
    fn start() -> Self {
        let (port, directory) = (free_port(), scratch_dir("postgres"));
        std::fs::write(directory.join("password"), PASSWORD).unwrap();
        run(as_user("initdb").current_dir(&directory).args([
            "-D",
            "data",
            "-U",
            "app",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-N",
        ]));
        let mut command = as_user("postgres");
        command.current_dir(&directory).args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-l",
            "-F",
            "-p",
            &port.to_string(),
        ]);
        command.arg(format!("--ssl_cert_file={}", TLS.server.certificate.display()));
        command.arg(format!("--ssl_key_file={}", TLS.server.key.display()));
        let postgres = Self { server: start_server(&mut command, port), port };
        postgres.server.wait_log("ready to accept connections");
        postgres.sql("create table tasks (age int); create table empty (age int)");
        postgres
    }

    fn sql(&self, statement: &str) {
        let mut psql = Command::new(tool("psql"));
        psql.env("PGPASSWORD", PASSWORD).args([
            "-h",
            "127.0.0.1",
            "-U",
            "app",
            "-p",
            &self.port.to_string(),
            "postgres",
        ]);
        run(psql.args(["-c", statement]));
    }
}

fn query(port: u16, ssl_mode: &str, query: &str) -> Value {
    json!({
        "host": "localhost", "port": port.to_string(), "userName": "app", "dbName": "postgres", "sslmode": ssl_mode,
        "query": query, "targetQueryValue": "11",
    })
}

#[test]
fn postgresql_scales_a_workload_through_a_restart() {
    let mut postgres = Postgres::start();
    let (port, login) = (postgres.port, [("password", PASSWORD), ("ca", &*TLS.pem)]);
    let url = format!("postgres://app:{ESCAPED_PASSWORD}@localhost:{port}/postgres?sslmode=require");
    Probe::new("postgresql", json!({"query": "select 1.5", "targetQueryValue": "1"}), &[("connection", &url)])
        .wait(1.5);
    Probe::new("postgresql", query(port, "verify-full", "select 1"), &login[..1]).fails_with("certificate");
    Probe::new("postgresql", query(port, "require", "delete from tasks returning 1"), &login).fails_with("read-only");

    let stop = |postgres: &mut Postgres| {
        postgres.server.signal("INT");
        postgres.server.wait_exit();
    };
    let fill = |postgres: &mut Postgres| postgres.sql("insert into tasks select generate_series(1, 33)");
    Workload::new("postgresql", query(port, "verify-full", "select count(*) from tasks"), &login)
        .goes_up_and_down(&mut postgres, [&fill, &stop, &|it| it.server.respawn(), &|it| it.sql("truncate tasks")]);
}

#[test]
fn queries_work_through_pgbouncer_in_transaction_mode_and_null_is_a_failure() {
    let (postgres, port, directory) = (Postgres::start(), free_port(), scratch_dir("pgbouncer"));
    postgres.sql("insert into tasks select generate_series(1, 33)");
    std::fs::write(directory.join("users"), format!("\"app\" \"{PASSWORD}\"")).unwrap();
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n",
        postgres.port
    );
    std::fs::write(directory.join("pgbouncer.ini"), config).unwrap();
    let _bouncer = start_server(as_user("pgbouncer").current_dir(directory).arg("pgbouncer.ini"), port);
    let probe = |text| Probe::new("postgresql", query(port, "disable", text), &[("password", PASSWORD)]);
    let probes = [(); 2].map(|()| probe("SELECT ceil(count(*)::decimal / 16) FROM tasks"));
    for probe in probes.iter().cycle().take(6) {
        assert_eq!(probe.read(), Ok(3.0));
    }
    probe("select avg(age) from empty").fails_with("COALESCE");
}

#[test]
fn mysql_is_read_with_and_without_tls() {
    let (port, directory) = (free_port(), scratch_dir("mysql"));
    let quoted = PASSWORD.replace('\\', "\\\\").replace('\'', "''");
    let setup = format!(
        "create database shop;\ncreate table shop.tasks (age int);\ninsert into shop.tasks values (1), (2);\n\
         create user app identified by '{quoted}';\ngrant select on shop.* to app;\n"
    );
    std::fs::write(directory.join("setup.sql"), setup).unwrap();
    let mysqld = || {
        let mut command = as_user("mysqld");
        command.args(["--no-defaults", &format!("--datadir={}/data", directory.display())]);
        command
    };
    run(mysqld().arg("--initialize-insecure"));
    let mut command = mysqld();
    command.args(["--bind-address=127.0.0.1", &format!("--port={port}"), "--mysqlx=OFF", "--socket=mysql.sock"]);
    command.arg(format!("--init-file={}/setup.sql", directory.display()));
    command.arg("--ssl-cert").arg(&TLS.server.certificate).arg("--ssl-key").arg(&TLS.server.key);
    let server = start_server(&mut command, port);
    server.wait_log("ready for connections");

    let query = |text| json!({"query": text, "queryValue": "1"});
    let connection = format!("app:{PASSWORD}@tcp(localhost:{port})/shop?tls=true");
    let secure = |text| Probe::new("mysql", query(text), &[("connectionString", &connection), ("ca", &TLS.pem)]);
    secure("select avg(age) from tasks").wait(1.5);
    secure("select avg(age) from tasks where age > 9").fails_with("COALESCE");
    let parts = json!({"host": "localhost", "port": port.to_string(), "username": "app", "dbName": "shop"});
    Probe::new("mysql", merge(query("select count(*) from tasks"), parts), &[("password", PASSWORD)]).wait(2.0);
}
