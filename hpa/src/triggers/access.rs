//! How a trigger reaches its server: `authModes` and credentials become headers, a query and a TLS set-up.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use podfit_cluster::http::{Client, Headers, Tls};

use super::Metadata;

/// Amazon's metadata service over IPv6. It is not link-local in form, but is what that guard is for.
const AMAZON_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// The parameters that an authentication yields. It has no `Debug`, so it cannot reach a log.
#[derive(Default)]
pub struct Parameters(pub BTreeMap<String, String>);

impl Parameters {
    /// A value without the line ending that `echo` and editors leave in a Secret.
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim_end_matches(['\r', '\n'])).filter(|value| !value.is_empty())
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.get(name).with_context(|| format!("authModes needs the parameter {name} from an authenticationRef"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    ApiKey,
    Basic,
    Bearer,
    Custom,
    Tls,
}

/// The part of a trigger's metadata that says how to authenticate.
#[derive(Clone)]
pub struct Login {
    modes: Vec<Mode>,
    insecure: bool,
    key_in_query: bool,
    key_name: Option<String>,
}

/// What goes with each request of one trigger.
pub struct Proof {
    /// Whom to trust, and the client certificate.
    pub tls: Tls,
    /// Authenticating headers.
    pub headers: Headers,
    /// An authenticating query parameter.
    pub query: Option<(String, String)>,
}

/// A trigger's way to its server.
pub struct Access {
    /// A client with the proof's TLS set-up.
    pub client: Client,
    /// What goes with each request.
    pub proof: Proof,
}

impl Login {
    /// Reads `authModes`, `unsafeSsl`, `method` and `keyParamName`.
    pub fn parse(metadata: &Metadata) -> Result<Self> {
        let key_in_query = match metadata.text("method") {
            None | Some("header") => false,
            Some("query" | "queryParam") => true,
            Some(other) => bail!("metadata.method is {other:?}; supported: header, query"),
        };
        Ok(Self {
            modes: modes(metadata.text("authModes").or(metadata.text("authMode")))?,
            insecure: metadata.flag("unsafeSsl")?.unwrap_or(false),
            key_in_query,
            key_name: metadata.text("keyParamName").map(Into::into),
        })
    }

    /// Applies the modes to `parameters`, which may also name the modes if the metadata does not.
    pub fn prove(&self, parameters: &Parameters) -> Result<Proof> {
        // Its cause is dropped, since that would quote whichever Secret the parameter was pointed at.
        let named =
            || modes(parameters.get("authModes")).ok().context("the parameter authModes is not a valid list of modes");
        let modes = if self.modes.is_empty() { &named()? } else { &self.modes };
        let ca = parameters.get("ca").map(Into::into);
        let mut tls = Tls { insecure: self.insecure && ca.is_none(), ca, identity: None };
        let (mut headers, mut query) = (Headers::default(), None);
        let key_name = |default| self.key_name.as_deref().unwrap_or(default);
        for mode in modes {
            match mode {
                Mode::ApiKey if self.key_in_query => {
                    query = Some((key_name("api_key").into(), parameters.required("apiKey")?.into()));
                }
                Mode::ApiKey => headers = headers.with(key_name("X-API-KEY"), parameters.required("apiKey")?)?,
                Mode::Basic => {
                    let password = parameters.get("password").unwrap_or_default();
                    headers = headers.basic(parameters.required("username")?, password)?;
                }
                Mode::Bearer => {
                    headers =
                        headers.bearer(parameters.get("token").map_or(parameters.required("bearerToken"), Ok)?)?;
                }
                Mode::Custom => {
                    let name = parameters.required("customAuthHeader")?;
                    let custom = headers.with(name, parameters.required("customAuthValue")?).ok();
                    headers = custom.context("customAuthHeader and customAuthValue are not a valid HTTP header")?;
                }
                Mode::Tls => {
                    tls.identity = Some((parameters.required("cert")?.into(), parameters.required("key")?.into()))
                }
            }
        }
        Ok(Proof { tls, headers, query })
    }
}

fn modes(list: Option<&str>) -> Result<Vec<Mode>> {
    let mode = |name| match name {
        "apiKey" => Ok(Mode::ApiKey),
        "basic" => Ok(Mode::Basic),
        "bearer" => Ok(Mode::Bearer),
        "custom" => Ok(Mode::Custom),
        "tls" => Ok(Mode::Tls),
        _ => bail!("the auth mode {name:?} is not supported; supported: apiKey, basic, bearer, custom, tls"),
    };
    let names = list.unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty());
    let modes = names.map(mode).collect::<Result<Vec<_>>>()?;
    ensure!(!(modes.contains(&Mode::Basic) && modes.contains(&Mode::Bearer)), "authModes has both basic and bearer");
    Ok(modes)
}

/// Refuses the addresses at which clouds serve a node's credentials. Whoever can write a ScaledObject chooses where
/// the worker connects.
pub fn refuse_link_local(address: IpAddr) -> Result<(), String> {
    let link_local = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == AMAZON_METADATA,
    };
    if link_local { Err(format!("{address} is link-local; --allow-link-local-triggers permits it")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triggers::tests::settings;

    fn prove(metadata: &[(&str, &str)], parameters: &[(&str, &str)]) -> Result<Proof, String> {
        let login = Login::parse(&Metadata::new(&settings(metadata)));
        login.and_then(|login| login.prove(&Parameters(settings(parameters)))).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn link_local_addresses_are_refused_in_either_family() {
        for address in ["169.254.169.254", "169.254.0.1", "::ffff:169.254.169.254", "fe80::1", "fd00:ec2::254"] {
            assert!(refuse_link_local(address.parse().unwrap()).is_err(), "{address}");
        }
        for address in ["10.96.0.10", "127.0.0.1", "169.255.0.1", "fd00::1"] {
            assert_eq!(refuse_link_local(address.parse().unwrap()), Ok(()), "{address}");
        }
    }

    #[test]
    fn an_authority_overrides_unsafe_ssl() {
        let metadata = [("unsafeSsl", "true"), ("authModes", "tls, bearer")];
        let tls = prove(&metadata, &[("cert", "c"), ("key", "k"), ("ca", "a"), ("token", "t")]).unwrap().tls;
        assert!(tls == Tls { ca: Some("a".into()), identity: Some(("c".into(), "k".into())), insecure: false });
    }

    #[test]
    fn no_message_quotes_a_parameter() {
        let custom = [("authModes", "custom"), ("customAuthHeader", "s3cret word"), ("customAuthValue", "s3cret")];
        for parameters in [&[("authModes", "s3cret")][..], &custom] {
            let message = prove(&[], parameters).err().unwrap();
            assert!(!message.contains("s3cret"), "{message}");
        }
    }

    #[test]
    fn a_missing_parameter_or_unknown_mode_is_named() {
        assert!(prove(&[("authModes", "bearer")], &[("bearerToken", "\n")]).err().unwrap().contains("bearerToken"));
        assert!(prove(&[("authMode", "oauth")], &[]).err().unwrap().contains("supported: apiKey, basic"));
        assert!(prove(&[], &[("authModes", "basic")]).err().unwrap().contains("username"));
    }
}
