//! Where the worker's own credentials may come from, and where they may go.

use anyhow::{Result, anyhow, ensure};
use podfit_net::dial::Dialler;
use podfit_net::http::{Client, Limits, Reply, Request, Tls};
use podfit_net::proxy::Proxies;

use crate::context::{CHECKS, Context, SMALL_REPLY};

/// Fails unless the worker's tokens may be sent to `host`: over TLS to one of `domains`, or to a host that the operator
/// has listed.
pub fn check_recipient(cx: &Context, host: &str, is_encrypted: bool, domains: &[impl AsRef<str>]) -> Result<()> {
    let is_listed = cx.worker_identity()?.extra_hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host));
    let is_in = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    ensure!(
        is_listed || (is_encrypted && domains.iter().any(|domain| is_in(domain.as_ref()))),
        "the worker's cloud identity is sent only over TLS to that cloud's own service; to allow {host}, add it to the \
         worker's --pod-identity-extra-hosts"
    );
    Ok(())
}

/// Asks the node's credential agent. It is link-local, so this passes by the guard and by any proxy. The address must
/// come from the worker's environment, and never from a trigger.
pub async fn ask_agent(cx: &Context<'_>, request: Request) -> Result<Reply> {
    let client = Client::over(Dialler::new(|_| Ok(()), Proxies::default()), cx.tls(&Tls::default(), CHECKS)?);
    let limits = Limits { time: cx.timeout, bytes: SMALL_REPLY };
    client.send(request, limits, None).await.map_err(|error| anyhow!("{error}"))
}
