//! The `/scale` subresource of any kind.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Client;
use kube::core::Request;
use podfit_api::slim::{Owner, Workload};
use podfit_api::vpa::TargetRef;

use crate::client::Limits;
use crate::failure::{cause, status_code};
use crate::name::is_object_name;

/// Another program may serve a custom kind, and a tenant chooses the kind.
const LIMITS: Limits = Limits { time: Duration::from_secs(10), bytes: 1 << 20, retries: 2 };

/// Why a target's scale cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not a built-in kind, so its reference needs a valid apiVersion and name")]
    Malformed(Owner),
    #[error("the cluster has no kind {kind} in {api_version}; check the spelling, and that its CRD is installed")]
    UnknownKind { kind: String, api_version: String },
    #[error("{0} does not exist or has no /scale subresource; correct the reference, or name the controller under it")]
    Missing(Owner),
    #[error("cannot read the scale of {0}: {1}")]
    Call(Owner, String),
}

impl Error {
    /// Whether the next try may well succeed, so that the last reading is still the best guess.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Call(..))
    }
}

/// Finds where a kind is served, and remembers it.
#[derive(Default)]
pub struct Finder {
    plural_by_kind: Mutex<HashMap<(String, String), String>>,
}

impl Finder {
    /// Reads the target's scale.
    pub async fn read(&self, client: &Client, namespace: &str, target: &TargetRef) -> Result<Workload, Error> {
        let collection = self.collection(client, namespace, target).await?;
        let request = collection.get_subresource("scale", &target.name).map_err(|_| Error::Malformed(target.into()))?;
        client.request(LIMITS.on(request)).await.map_err(|error| match status_code(&error) {
            Some(404) => Error::Missing(target.into()),
            _ => Error::Call(target.into(), cause(&error)),
        })
    }

    /// The builder of requests for objects of the target's kind in a namespace.
    pub async fn collection(&self, client: &Client, namespace: &str, target: &TargetRef) -> Result<Request, Error> {
        let api_version = target.api_version.clone().unwrap_or_default();
        if !is_object_name(&target.name) || !api_version.splitn(2, '/').all(is_object_name) {
            return Err(Error::Malformed(target.into()));
        }
        let key = (api_version.clone(), target.kind.clone());
        let known = self.plurals().get(&key).cloned();
        let plural = match known {
            Some(plural) => plural,
            None => discover(client, &api_version, target).await?,
        };
        let request = Request::new(format!("{}/namespaces/{namespace}/{plural}", api_path(&api_version)));
        self.plurals().insert(key, plural);
        Ok(request)
    }

    fn plurals(&self) -> MutexGuard<'_, HashMap<(String, String), String>> {
        self.plural_by_kind.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn api_path(api_version: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{api_version}")
}

async fn discover(client: &Client, api_version: &str, target: &TargetRef) -> Result<String, Error> {
    let request = http::Request::get(api_path(api_version)).body(Vec::new());
    let request = request.map_err(|_| Error::Malformed(target.into()))?;
    let listed = client.request::<APIResourceList>(LIMITS.on(request)).await;
    let resources = match listed {
        Ok(list) => list.resources,
        Err(error) if status_code(&error) == Some(404) => Vec::new(),
        Err(error) => return Err(Error::Call(target.into(), cause(&error))),
    };
    let found = resources.into_iter().find(|resource| resource.kind == target.kind && !resource.name.contains('/'));
    let unknown = || Error::UnknownKind { kind: target.kind.clone(), api_version: api_version.into() };
    found.map(|resource| resource.name).ok_or_else(unknown)
}
