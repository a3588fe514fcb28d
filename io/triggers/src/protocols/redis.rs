//! Redis nodes, and the way to the one that has a key: directly, through a cluster's redirects, or by the sentinels.

use podfit_net::tls::Tls;
use podfit_net::url::Address;

use crate::context::Seeds;

/// How to log in to a node.
#[derive(Clone, Hash)]
pub struct Login {
    pub tls: Option<Tls>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

/// How the nodes are arranged.
pub enum Topology {
    Single(Address),
    Cluster(Seeds),
    Sentinel { sentinels: Seeds, login: Login, master: String },
}

/// One database, on whichever node has it now.
pub struct Redis {
    pub topology: Topology,
    pub login: Login,
}

impl Redis {
    pub fn name(&self) -> String {
        match &self.topology {
            Topology::Single(address) => address.to_string(),
            Topology::Cluster(seeds) | Topology::Sentinel { sentinels: seeds, .. } => seeds.name(),
        }
    }
}

#[cfg(feature = "redis")]
mod client {
    use anyhow::{Context as _, Result, anyhow, bail};
    use async_trait::async_trait;
    use redis::{Cmd, FromRedisValue, Value, cmd, parse_redis_value_async};

    use super::{Address, Login, Redis, Topology};
    use crate::context::Context;
    use crate::protocols::connection::{Server, Wire, ask};

    const MOST_REDIRECTS: usize = 5;

    #[derive(Hash)]
    struct Node<'a>(Address, &'a Login);

    #[async_trait]
    impl Server for Node<'_> {
        /// Commands that no other trigger's may come between.
        type Request = [Cmd];
        /// The answer to the last of them.
        type Answer = Value;

        async fn open(&self, cx: &Context) -> Result<Wire> {
            let Self(address, login) = self;
            let mut wire = Wire::new(cx.dial(address, login.tls.as_ref()).await?);
            if let Some(password) = &login.password {
                let answer = self.exchange(&mut wire, &[cmd("AUTH").arg(&login.user).arg(password).clone()]).await?;
                // Only the code: a server that does not know AUTH repeats its arguments.
                if let Value::ServerError(error) = answer {
                    bail!("{address} answered {} to the login; check the user name and the password", error.code());
                }
            }
            if login.database != 0 {
                decode::<()>(self.exchange(&mut wire, &[cmd("SELECT").arg(login.database).clone()]).await?)?;
            }
            Ok(wire)
        }

        async fn exchange(&self, wire: &mut Wire, commands: &[Cmd]) -> Result<Value> {
            let mut answer = Value::Nil;
            for command in commands {
                wire.send(&command.get_packed_command()).await?;
                let parsed = parse_redis_value_async(&mut Default::default(), wire.reader()).await;
                answer = parsed.map_err(|_| {
                    anyhow!("{} closed the connection, or gave no Redis answer; check the port and TLS", self.0)
                })?;
            }
            Ok(answer)
        }
    }

    impl Redis {
        /// The answer to a command on one key. It may be an error of the server's.
        pub async fn run(&self, cx: &Context<'_>, command: &Cmd) -> Result<Value> {
            let address = match &self.topology {
                Topology::Single(address) => address.clone(),
                Topology::Cluster(seeds) => return seeds.ask(cx, |seed| self.follow(cx, seed, command)).await,
                Topology::Sentinel { sentinels, login, master } => {
                    sentinels.ask(cx, |sentinel| find_master(cx, Node(sentinel, login), master)).await?
                }
            };
            ask(cx, &Node(address, &self.login), std::slice::from_ref(command)).await
        }

        /// The answer to a command on one key, as a `T`.
        pub async fn get<T: FromRedisValue>(&self, cx: &Context<'_>, command: &Cmd) -> Result<T> {
            decode(self.run(cx, command).await?)
        }

        async fn follow(&self, cx: &Context<'_>, mut address: Address, command: &Cmd) -> Result<Value> {
            let mut commands = vec![command.clone()];
            for _ in 0..=MOST_REDIRECTS {
                let answer = ask(cx, &Node(address.clone(), &self.login), &commands).await?;
                let Value::ServerError(error) = &answer else { return Ok(answer) };
                commands = match error.code() {
                    "MOVED" => vec![command.clone()],
                    "ASK" => vec![cmd("ASKING"), command.clone()],
                    _ => return Ok(answer),
                };
                // `<slot> <host>:<port>`. No host means the same one, and IPv6 has no brackets.
                let place = error.details().and_then(|details| details.rsplit(' ').next()?.rsplit_once(':'));
                let (host, port) = place.context("a redirect of the cluster has no address")?;
                address.port = port.parse().context("a redirect of the cluster has no port")?;
                if !host.is_empty() {
                    address.host = host.into();
                }
            }
            bail!("the cluster redirected more than {MOST_REDIRECTS} times")
        }
    }

    async fn find_master(cx: &Context<'_>, sentinel: Node<'_>, master: &str) -> Result<Address> {
        let question = [cmd("SENTINEL").arg("get-master-addr-by-name").arg(master).clone()];
        let found: Option<(String, u16)> = decode(ask(cx, &sentinel, &question).await?)?;
        let (host, port) = found.with_context(|| format!("the sentinel {} knows no master {master:?}", sentinel.0))?;
        Ok(Address { host, port })
    }

    /// The library's message is left out, since it quotes the answer.
    pub fn decode<T: FromRedisValue>(answer: Value) -> Result<T> {
        if let Value::ServerError(error) = &answer {
            bail!("Redis answered {} {}", error.code(), error.details().unwrap_or_default());
        }
        T::from_redis_value(answer).ok().context("Redis gave an answer of an unexpected form")
    }
}

#[cfg(feature = "redis")]
pub use client::decode;
