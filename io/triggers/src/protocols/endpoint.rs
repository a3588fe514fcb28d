//! Where a gRPC server is, and what goes with each call to it.

use anyhow::Result;
use podfit_net::tls::Tls;
use podfit_net::url::Address;

use crate::settings::Setting;

pub struct Endpoint {
    pub address: Address,
    pub tls: Option<Tls>,
    /// The name that its certificate has, if that is not its host.
    pub tls_name: Option<String>,
    pub headers: Vec<(&'static str, String)>,
}

impl Endpoint {
    /// Reads a target as gRPC's clients write it. TLS is on if it is `wanted`, or if there is a certificate for it.
    pub fn new(target: Setting, tls: Tls, wanted: bool) -> Result<Self> {
        let address = target.read_secret("host:port", |text| {
            let text = text.trim_start_matches("dns:///").trim_start_matches("passthrough:///");
            Address::parse(text, Some(443))
        })?;
        let is_on = wanted || tls.ca.is_some() || tls.identity.is_some();
        Ok(Self { address, tls: is_on.then_some(tls), tls_name: None, headers: Vec::new() })
    }
}
